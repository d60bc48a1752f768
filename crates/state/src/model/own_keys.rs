//! Of an object's labels or annotations, only ours are kept by key. The rest can be large.

use super::meta::Labels;
use compact_str::CompactString;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use std::{borrow::Cow, fmt, sync::Arc};
use tapp_api::names::label;

/// Our keys and their values. With `KEEP_OTHERS`, the rest are kept as one string; otherwise they are not copied.
#[derive(Clone, Debug, Default)]
pub struct OwnKeys<const KEEP_OTHERS: bool = false> {
    entries: Vec<(CompactString, CompactString)>,
    others: String,
}

/// Labels, of which a selector may name any.
pub type PodLabels = OwnKeys<true>;

/// The labels of a pod that we do not set, as `key=value,` pairs. Pods of one template can share the string.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserLabels(Arc<str>);

impl UserLabels {
    /// Parses the pairs. A valid label contains neither separator.
    pub fn to_map(&self) -> Labels {
        let pairs = self.0.split(',').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.into(), value.into())).collect()
    }
}

/// The key without our prefix. None if the key is not ours.
fn strip_own_prefix(key: &str) -> Option<&str> {
    key.strip_prefix("tapp.tkestack.io").or((key == label::INSTANCE).then_some(key))
}

/// Whether the controller sets this label, so that `UserLabels` lacks it.
pub fn is_managed_label(key: &str) -> bool {
    strip_own_prefix(key).is_some() || key == label::POD_NAME || key == label::POD_INDEX
}

impl<const KEEP_OTHERS: bool> OwnKeys<KEEP_OTHERS> {
    /// The value of one of our keys.
    pub fn get(&self, key: &str) -> Option<&str> {
        let suffix = strip_own_prefix(key)?;
        self.entries.iter().find(|(key, _)| key == suffix).map(|(_, value)| value.as_str())
    }
}

impl From<&PodLabels> for UserLabels {
    fn from(labels: &PodLabels) -> Self {
        UserLabels(labels.others.as_str().into())
    }
}

impl<'de, const KEEP_OTHERS: bool> Deserialize<'de> for OwnKeys<KEEP_OTHERS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, const KEEP_OTHERS: bool> Visitor<'de> for OwnKeys<KEEP_OTHERS> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Text(key)) = map.next_key()? {
            if let Some(suffix) = strip_own_prefix(&key) {
                self.entries.push((suffix.into(), map.next_value()?));
            } else if KEEP_OTHERS && !is_managed_label(&key) {
                let value: Option<Text> = map.next_value()?;
                self.others.extend([&*key, "=", value.as_ref().map_or("", |value| &value.0), ","]);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
