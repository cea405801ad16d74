//! Limits and the memory budget go by counted sizes, so no field may escape the count.

use proptest::prelude::*;
use proptest::sample::Index;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{arbitrary, check};

const BULK: usize = 40_000;

/// The JSON pointer of `value` and of all that is in it.
fn places(value: &Value, at: String, found: &mut Vec<String>) {
    let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
    match value {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, it)| places(it, format!("{at}/{index}"), found)),
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| places(it, format!("{at}/{}", escaped(key)), found))
        }
        _ => {}
    }
    found.push(at);
}

/// Puts the bulk in one place of `value`, as a long string, a long key or many entries. It goes by
/// the encoded form, so a new field is covered too.
fn swollen<T: Serialize + DeserializeOwned>(value: &T, place: Index) -> Option<T> {
    let mut json = serde_json::to_value(value).unwrap();
    let mut found = Vec::new();
    places(&json, String::new(), &mut found);
    match json.pointer_mut(&found[place.index(found.len())])? {
        Value::String(text) => *text = "A".repeat(BULK),
        Value::Array(items) => *items = vec![items.first()?.clone(); 200],
        Value::Object(fields) => _ = fields.insert("k".repeat(BULK), true.into()),
        _ => return None,
    }
    serde_json::from_str(&json.to_string()).ok()
}

/// Base64 adds a third, and keys and quotes a little. JSON's escapes are left to the budget's copies.
fn is_counted(counted: usize, value: &impl Serialize) -> bool {
    2 * counted + 1024 >= serde_json::to_string(value).unwrap().len()
}

#[test]
fn a_counted_size_is_never_far_below_the_encoded_one_whichever_field_has_the_bulk() {
    let values = (arbitrary::task(), arbitrary::event(), any::<[Index; 8]>());
    check(300, values, |(task, event, places)| {
        for task in places.iter().filter_map(|place| swollen(&task, *place)) {
            prop_assert!(is_counted(task.size(), &task), "{}", task.size());
        }
        for update in places.iter().filter_map(|place| swollen(&*event.update, *place)) {
            prop_assert!(is_counted(update.size(), &update), "{}", update.size());
        }
        Ok(())
    });
}
