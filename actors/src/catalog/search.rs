//! Ranks agents by how well their cards fit some words.

use std::collections::BTreeSet;

use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::AgentCard;
use rust_stemmers::{Algorithm, Stemmer};

const MAX_QUERY_CHARS: usize = 500;
/// Of one card's text, since any member can publish a long one.
const MAX_CARD_WORDS: usize = 5000;
/// They would match nearly every description, so they count only in a query that has no others.
const FILLERS: &str = "a about agent an and any are as at be by can do does for from have help how i in into is it me my need \
    of on or please some that the this to want we what which who with you your";
/// For a word that only begins or is inside another.
const PARTLY: f64 = 0.5;

/// The distinct words of a query.
pub(super) struct Words(BTreeSet<String>);

impl Words {
    /// Absent if `query` is blank.
    pub(super) fn of(query: &str) -> Result<Option<Self>, Error> {
        if query.chars().nth(MAX_QUERY_CHARS).is_some() {
            return Err(Error::invalid(
                "the search",
                format_args!("is longer than {MAX_QUERY_CHARS} characters"),
            ));
        }
        let (fillers, others): (Vec<_>, Vec<_>) =
            words(query).partition(|word| FILLERS.split(' ').any(|it| it == word));
        let words = if others.is_empty() { fillers } else { others };
        Ok((!query.trim().is_empty())
            .then(|| Self(words.iter().flat_map(|it| sought(it)).collect())))
    }

    /// The positions of the `agents` that have any of the words, the best first. A word counts for
    /// more in a name than in a description, and the fewer agents have it.
    pub(super) fn rank<'a>(
        &self,
        agents: impl Iterator<Item = (&'a str, &'a AgentCard)>,
    ) -> Vec<usize> {
        let weights = Vec::from_iter(agents.map(|(name, card)| self.weights(name, card)));
        let rarity = |word: usize| {
            let holders = weights.iter().filter(|it| it[word] > 0.0).count();
            (1.0 + weights.len() as f64 / holders.max(1) as f64).ln()
        };
        let rarities = Vec::from_iter((0..self.0.len()).map(rarity));
        let score =
            |it: &Vec<f64>| it.iter().zip(&rarities).map(|(weight, rarity)| weight * rarity).sum();
        let mut ranked: Vec<(usize, f64)> =
            weights.iter().map(score).enumerate().filter(|it| it.1 > 0.0).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.into_iter().map(|it| it.0).collect()
    }

    /// For each word, that of the weightiest field that has it.
    fn weights(&self, name: &str, card: &AgentCard) -> Vec<f64> {
        let labels =
            card.skills.iter().flat_map(|it| [&it.id, &it.name].into_iter().chain(&it.tags));
        let prose =
            card.skills.iter().flat_map(|it| [&it.description].into_iter().chain(&it.examples));
        let fields = [(name, 1.9), (&card.name, 1.5), (&card.description, 1.2)]
            .into_iter()
            .chain(labels.map(|it| (&**it, 1.5)))
            .chain(prose.map(|it| (&**it, 1.0)));
        let said =
            fields.flat_map(|(text, weight)| words(text).map(move |word| (stem(&word), weight)));
        let mut weights = vec![0.0; self.0.len()];
        for (stem, weight) in said.take(MAX_CARD_WORDS) {
            for (word, best) in self.0.iter().zip(&mut weights) {
                if stem == *word {
                    *best = f64::max(*best, weight);
                } else if (word.len() > 2 && stem.starts_with(word))
                    || (word.starts_with(is_unspaced) && stem.contains(word))
                {
                    *best = f64::max(*best, weight * PARTLY);
                }
            }
        }
        weights
    }
}

/// So `lookupInvoices` has a word in common with "an invoice", and `GitHub` with "github".
fn words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|it: char| !it.is_alphanumeric()).flat_map(|word| {
        let letters = Vec::from_iter(word.chars());
        let humps = letters.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase()));
        let humps = Vec::from_iter(humps.map(String::from_iter));
        let whole = (humps.len() > 1).then(|| word.to_owned());
        humps.into_iter().chain(whole)
    });
    words.map(|it| it.to_lowercase())
}

fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into()
}

/// Thai, Japanese and Chinese have no spaces between words.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{9fff}')
}

/// What is looked for of a query's `word`: its stem, or each pair of letters if it may be a whole sentence.
fn sought(word: &str) -> Vec<String> {
    let letters = Vec::from_iter(word.chars());
    match letters.len() > 2 && word.contains(is_unspaced) {
        true => letters.windows(2).map(String::from_iter).collect(),
        false => vec![stem(word)],
    }
}

#[cfg(test)]
mod tests {
    use a2a_mesh_proto::a2a::Skill;

    use super::*;

    #[test]
    fn more_words_a_name_and_a_rare_word_each_rank_higher() {
        let card = |description: &str, skill: &str| AgentCard {
            description: description.into(),
            skills: vec![Skill { id: skill.into(), ..Skill::default() }],
            ..AgentCard::default()
        };
        let agents = [
            ("ledger", card("Pays the bills on GitHub.", "lookupInvoices")),
            ("babel", card("Translates invoices. 翻译发票", "text")),
            ("invoice-bot", card("Prints things.", "print")),
            ("weather", card("Prints what the forecast is, and summarises PDFs.", "sky")),
        ];
        let rank = |query| {
            Words::of(query).unwrap().unwrap().rank(agents.iter().map(|(name, card)| (*name, card)))
        };
        assert_eq!(rank("an INVOICE"), [2, 0, 1]);
        assert_eq!(rank("translating invoices"), [1, 2, 0]);
        assert_eq!(rank("things, or bills and forecasts that it prints")[2], 0);
        for (query, agent) in [
            ("请翻译发票", 1),
            ("github", 0),
            ("what can help me with my bills", 0),
            ("summarize", 3),
            ("pdf", 3),
            ("what", 3),
        ] {
            assert_eq!(rank(query), [agent], "{query}");
        }
        assert!(rank("?").is_empty());
        assert!(Words::of(" ").unwrap().is_none() && Words::of(&"a".repeat(501)).is_err());
    }
}
