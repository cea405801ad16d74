//! A digest of a JSON value that does not depend on how it was written.
//!
//! A client that sends a value again may give its fields in another order, as protobuf's maps do.

use std::fmt::{self, Display};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use sha2::{Digest, Sha256};

/// As 32 hex digits. Digests are stored: a change here would turn retries into conflicts.
pub fn digest(value: &impl serde::Serialize) -> String {
    let text = crate::json::encode(value);
    let mut hash = Sha256::new();
    // Only a number that no float can hold fails. Its text is then all that there is to compare.
    if Feed(&mut hash).deserialize(&mut serde_json::Deserializer::from_str(&text)).is_err() {
        hash.update(&text);
    }
    hex::encode(&hash.finalize()[..16])
}

/// Hashes a value as it is read, since a tree of a large one would take many times its size.
struct Feed<'a>(&'a mut Sha256);

impl Feed<'_> {
    fn scalar<E>(self, value: impl Display) -> Result<(), E> {
        self.0.update(format!("{value},"));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Feed<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Feed<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar("null")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.0.update(format!("\"{}:", text.len()));
        self.0.update(text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.update("[");
        while items.next_element_seed(Feed(self.0))?.is_some() {}
        self.0.update("]");
        Ok(())
    }

    /// A sum is the same in any order.
    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut sum = 0u128;
        let mut field = Sha256::new();
        while fields.next_key_seed(Feed(&mut field))?.is_some() {
            fields.next_value_seed(Feed(&mut field))?;
            sum = sum.wrapping_add(u128::from_be_bytes(field.finalize_reset().as_chunks().0[0]));
        }
        self.0.update("{");
        self.0.update(sum.to_be_bytes());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::json::{Json, decode};

    fn of(text: &str) -> String {
        digest(&decode::<Json>(text.as_bytes(), "").unwrap())
    }

    #[test]
    fn only_the_value_counts() {
        assert_eq!(of(r#"{"a":1,"b":["é"]}"#), of(r#"{ "b": ["\u00e9"], "a": 1.0 }"#));
        let others = [
            r#"{"a":1,"b":2}"#,
            r#"{"a":2,"b":1}"#,
            r#"{"a":"1","b":2}"#,
            "[1,2]",
            "[2,1]",
            "[12]",
            "[[1],2]",
            "9007199254740993",
            "9007199254740992",
            "1e999",
            "2e999",
        ];
        assert_eq!(BTreeSet::from_iter(others.map(of)).len(), others.len());
    }
}
