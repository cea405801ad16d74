//! JSON plumbing shared by the dialects: untouched values, and decoding that names the field.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::{
    STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT,
};
use bytes::Bytes;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

use crate::{Error, ErrorKind};

/// Past these, values are compared as text, since each level is parsed by itself.
const MAX_COMPARED_BYTES: usize = 1 << 20;
const MAX_COMPARED_DEPTH: usize = 16;

/// Declares structs that follow protobuf's JSON mapping: camelCase names, `null` or absence for
/// the default value, defaults left out when writing, and unknown fields skipped.
macro_rules! proto_json {
    ($($(#[$attr:meta])* $vis:vis struct $name:ident {
        $($(#[$field_attr:meta])* $field_vis:vis $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$attr])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        $vis struct $name {$(
            $(#[$field_attr])*
            #[serde(deserialize_with = "crate::json::or_default")]
            #[serde(skip_serializing_if = "crate::json::is_default")]
            $field_vis $field: $type,
        )*}
    )*};
}

pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For fields where `null` is a value and differs from absence.
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// A JSON value kept as the text that it arrived in, so that numbers keep their digits.
#[derive(Clone, Serialize)]
pub struct Json(Arc<RawValue>);

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        serde_json::value::to_raw_value(value).map_or_else(|_| Self::null(), |raw| Self(raw.into()))
    }

    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned().into())
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub fn is_object(&self) -> bool {
        self.as_str().starts_with('{')
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut raw = Box::<RawValue>::deserialize(input)?;
        // In valid JSON a line break is only ever layout, and it would split an SSE event.
        if raw.get().contains(['\n', '\r']) {
            let one_line = raw.get().lines().flat_map(|line| line.trim_start().split('\r'));
            raw = RawValue::from_string(one_line.collect()).map_err(de::Error::custom)?;
        }
        Ok(Self(raw.into()))
    }
}

/// Spacing, escapes and the order of keys do not count: an agent's stream and its get differ in them.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        let is_large = self.as_str().len().max(other.as_str().len()) > MAX_COMPARED_BYTES;
        is_same(self.as_str(), other.as_str(), if is_large { 0 } else { MAX_COMPARED_DEPTH })
    }
}

/// Numbers, and whatever lies below `depth`, are compared as text.
fn is_same(left: &str, right: &str, depth: usize) -> bool {
    fn both<'a, T: Deserialize<'a>>(left: &'a str, right: &'a str) -> Option<(T, T)> {
        serde_json::from_str(left).ok().zip(serde_json::from_str(right).ok())
    }
    let inside = |(a, b): (&&RawValue, &&RawValue)| is_same(a.get(), b.get(), depth - 1);
    match left.as_bytes().first() {
        _ if left == right => true,
        _ if depth == 0 => false,
        Some(b'"') => both::<String>(left, right).is_some_and(|(a, b)| a == b),
        Some(b'[') => both::<Vec<_>>(left, right)
            .is_some_and(|(a, b)| a.len() == b.len() && a.iter().zip(&b).all(inside)),
        Some(b'{') => both::<BTreeMap<String, _>>(left, right)
            .is_some_and(|(a, b)| a.keys().eq(b.keys()) && a.values().zip(b.values()).all(inside)),
        _ => false,
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A [`Json`] that is an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Json")]
pub struct Object(Json);

impl Object {
    pub fn as_json(&self) -> &Json {
        &self.0
    }

    pub fn get(&self, key: &str) -> Option<Json> {
        self.fields().remove(key)
    }

    #[must_use]
    pub fn with(&self, key: &str, value: Json) -> Self {
        let mut fields = self.fields();
        fields.insert(key.to_owned(), value);
        Self(Json::of(&fields))
    }

    /// Absent if nothing else is left.
    pub fn without(&self, key: &str) -> Option<Self> {
        let mut fields = self.fields();
        fields.remove(key);
        (!fields.is_empty()).then(|| Self(Json::of(&fields)))
    }

    /// The fields that `other` lacks, or has with another value. Absent if there is none.
    pub fn beyond(&self, other: &Self) -> Option<Self> {
        let mut fields = self.fields();
        let known = other.fields();
        fields.retain(|key, value| known.get(key) != Some(value));
        (!fields.is_empty()).then(|| Self(Json::of(&fields)))
    }

    /// Gives `target` the fields of `more`, in the place of any that have the same name.
    pub fn merge(target: &mut Option<Self>, more: Option<&Self>) {
        match (&mut *target, more.filter(|more| more.0.as_str() != "{}")) {
            (Some(old), Some(more)) if old != more => {
                let mut fields = old.fields();
                fields.append(&mut more.fields());
                *old = Self(Json::of(&fields));
            }
            (None, more) => *target = more.cloned(),
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.as_json().as_str().trim_start_matches('{').trim_start().starts_with('}')
    }

    pub fn size(&self) -> usize {
        self.0.as_str().len()
    }

    pub fn fields(&self) -> BTreeMap<String, Json> {
        serde_json::from_str(self.0.as_str()).unwrap_or_default()
    }
}

impl Default for Object {
    fn default() -> Self {
        Self(Json::of(&BTreeMap::<String, Json>::new()))
    }
}

impl TryFrom<Json> for Object {
    type Error = &'static str;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        json.is_object().then_some(Self(json)).ok_or("invalid type: expected an object")
    }
}

/// Bytes, written as base64 and read in either alphabet, padded or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Base64(pub(crate) Bytes);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        // Base64 needs no escapes, and looking for them is most of the cost of a large file.
        let mut quoted = String::with_capacity(self.0.len().div_ceil(3) * 4 + 2);
        quoted.push('"');
        STANDARD.encode_string(&self.0, &mut quoted);
        quoted.push('"');
        RawValue::from_string(quoted).map_err(ser::Error::custom)?.serialize(output)
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_str(Base64Text)
    }
}

/// Decodes the text where it lies, which spares a large file a copy.
struct Base64Text;

impl de::Visitor<'_> for Base64Text {
    type Value = Base64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Base64, E> {
        let decoded = STANDARD_PAD_INDIFFERENT
            .decode(text)
            .or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text))
            .map_err(|error| E::custom(format_args!("invalid base64: {error}")))?;
        Ok(Base64(decoded.into()))
    }
}

/// [`encode`] for a value whose counted `size` is known. A buffer that grows leaves copies behind.
pub fn encode_sized<T: Serialize>(value: &T, size: usize) -> String {
    let mut text = Vec::with_capacity(size + size.div_ceil(3));
    let encoded = serde_json::to_writer(&mut text, value);
    encoded.ok().and_then(|()| String::from_utf8(text).ok()).unwrap_or_default()
}

/// Encodes one of this workspace's types. They have string keys only, which cannot fail.
pub fn encode<T: Serialize>(value: &T) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Decodes `text`, which stands at `root` in its request. An error names the field at fault.
pub fn decode<T: DeserializeOwned>(text: &[u8], root: &str) -> Result<T, Error> {
    let error = match serde_json::from_slice(text) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    if let Err(error) = serde_json::from_slice::<de::IgnoredAny>(text) {
        return Err(ErrorKind::Parse.because(format_args!("malformed JSON: {error}")));
    }
    // Tracking the path costs allocations, so only input that has already failed pays for it.
    let mut input = serde_json::Deserializer::from_slice(text);
    let path = serde_path_to_error::deserialize::<_, T>(&mut input).err();
    let path = path.map(|error| error.path().to_string()).unwrap_or_default();
    let field = format!("{root}.{path}");
    let field = Some(field.trim_matches('.')).filter(|field| !field.is_empty()).unwrap_or("body");
    let position = format!(" at line {} column {}", error.line(), error.column());
    let problem = error.to_string();
    Err(Error::invalid(field, problem.strip_suffix(&position).unwrap_or(&problem)))
}

/// Refuses arrays and objects that nest more than `limit` deep. Values kept as [`Json`] are never
/// parsed here, so the parser's own limit would not protect the agent that does parse them.
pub fn check_depth(text: &[u8], limit: usize) -> Result<(), Error> {
    let mut depth = 0usize;
    let mut in_string = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limit {
            let problem = format!("the JSON nests deeper than limits.max_json_depth ({limit})");
            return Err(crate::Setting::MaxJsonDepth.refuses(problem));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_digits_and_lose_their_line_breaks() {
        let text = "{\r\n  \"n\": 123456789012345678901234567890,\r \"s\": \"a\\nb \"\n}";
        let json: Json = decode(text.as_bytes(), "").unwrap();
        assert_eq!(encode(&json), r#"{"n": 123456789012345678901234567890, "s": "a\nb "}"#);
    }

    #[test]
    fn brackets_inside_strings_are_not_depth() {
        assert!(check_depth(br#"{"a":"\"[[[[","b":[]}"#, 2).is_ok());
        assert!(check_depth(br#"{"a":"\\","b":[[]]}"#, 2).is_err());
    }
}
