//! The one A2A model. Its serde form is A2A 1.0 JSON; every other dialect converts to it.
//!
//! As in protobuf, an empty string or list is the same as an absent one.

mod call;
mod card;
mod message;
mod task;

pub use call::*;
pub use card::*;
pub use message::*;
pub use task::*;

/// Declares an enum that is written by name, and read by name or by protobuf number.
macro_rules! proto_enum {
    ($name:ident { $($variant:ident = $number:literal, $text:literal;)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
        pub enum $name {
            #[default]
            $(#[serde(rename = $text)] $variant = $number,)*
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let value = serde_json::Value::deserialize(input)?;
                $(if value == $text || value == $number {
                    return Ok(Self::$variant);
                })*
                let known = [$($text),*][1..].join(", ");
                Err(serde::de::Error::custom(format_args!("{value} is not one of {known}")))
            }
        }
    };
}
use proto_enum;
