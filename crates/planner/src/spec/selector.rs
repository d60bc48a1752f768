//! Label selectors: checked, matched and written as text.

use kube::core::{Expression, SelectorExt};
use std::fmt;
use tapp_api::{LabelOperator, LabelRequirement, LabelSelector};
use tapp_state::model::meta::Labels;

/// A validated label selector.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// Its `matchLabels`.
    pub labels: Labels,
    expressions: kube::core::Selector,
}

impl Selector {
    /// The error says what is wrong. Only a checked selector is safe to write as text.
    pub fn new(selector: LabelSelector) -> Result<Selector, String> {
        let labels = selector.match_labels.unwrap_or_default();
        let requirements = selector.match_expressions.unwrap_or_default();
        if labels.is_empty() && requirements.is_empty() {
            return Err("is empty, so it would select every pod: fill it in or leave it out".into());
        }
        for requirement in &requirements {
            if matches!(requirement.operator, LabelOperator::In | LabelOperator::NotIn)
                == get_values(requirement).is_empty()
            {
                return Err(format!(
                    "on {:?}: In and NotIn need values, and the other operators take none",
                    requirement.key
                ));
            }
        }
        let keys = labels.keys().chain(requirements.iter().map(|requirement| &requirement.key));
        let all_values = labels.values().chain(requirements.iter().flat_map(get_values));
        let bad = keys.filter(|key| !is_label_key(key)).chain(all_values.filter(|value| !is_label_value(value))).next();
        match bad {
            Some(text) => Err(format!("has {text:?}, which is not a valid label key or value")),
            None => {
                let mut selector = Selector::from_labels(labels);
                selector.expressions.extend(requirements.into_iter().map(build_expression));
                Ok(selector)
            }
        }
    }

    /// A selector that requires each of `labels`.
    pub fn from_labels(labels: Labels) -> Selector {
        Selector { expressions: labels.clone().into_iter().collect(), labels }
    }

    /// Whether it selects an object with `labels`.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.expressions.matches(labels)
    }
}

fn build_expression(LabelRequirement { key, operator, values }: LabelRequirement) -> Expression {
    let values = values.into_iter().flatten().collect();
    match operator {
        LabelOperator::In => Expression::In(key, values),
        LabelOperator::NotIn => Expression::NotIn(key, values),
        LabelOperator::Exists => Expression::Exists(key),
        LabelOperator::DoesNotExist => Expression::DoesNotExist(key),
    }
}

fn get_values(requirement: &LabelRequirement) -> &[String] {
    requirement.values.as_deref().unwrap_or_default()
}

fn has_only_label_characters(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Whether `text` is a valid label value.
pub fn is_label_value(text: &str) -> bool {
    text.len() <= 63 && has_only_label_characters(text) && text.trim_matches(['-', '_', '.']) == text
}

/// Whether `text` is a valid label key.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("-", text));
    !prefix.is_empty() && has_only_label_characters(prefix) && !name.is_empty() && is_label_value(name)
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.expressions.fmt(f)
    }
}
