//! Some agents stream each token by sending all the text so far. Stored whole, that costs the square
//! of the answer. Past a budget, only some of these updates are kept. No text is lost, since each
//! update has all of the one before it.

use a2a_mesh_actors::backend::{Report, Status};
use a2a_mesh_proto::a2a::Part;
use a2a_mesh_proto::event::Chunk;

/// Of text that a turn may repeat before it is thinned.
const BUDGET_BYTES: usize = 1 << 20;
/// After that, an update is kept when the text has grown by this fraction of itself.
const GROWTH: usize = 16;

/// Whether `later` is one text that begins with all of `earlier`.
pub(super) fn extends(earlier: &[Part], later: &[Part]) -> bool {
    let ([earlier], [later]) = (earlier, later) else { return false };
    let texts = earlier.as_text().zip(later.as_text());
    earlier.metadata == later.metadata
        && texts.is_some_and(|(old, new)| !old.is_empty() && new.starts_with(old))
}

#[derive(Default)]
pub(super) struct Thinning {
    repeated_bytes: usize,
    /// The size of the last update that was kept.
    kept_bytes: usize,
    /// The last chunk that replaced its artifact.
    chunk: Option<Chunk>,
    /// The last update that was not kept. It is reported unless the next one outdates it.
    held: Option<Report>,
}

impl Thinning {
    pub(super) fn pass(&mut self, report: Report) -> impl Iterator<Item = Report> + use<> {
        let repeated = self.repeated(&report);
        let held =
            self.held.take().filter(|held| repeated.is_none() || !is_same_kind(held, &report));
        let bytes = repeated.unwrap_or_default();
        self.repeated_bytes += bytes;
        let is_kept = repeated.is_none()
            || self.repeated_bytes <= BUDGET_BYTES
            || bytes > self.kept_bytes + self.kept_bytes / GROWTH;
        if is_kept {
            self.kept_bytes = bytes;
            return held.into_iter().chain(Some(report));
        }
        self.held = Some(report);
        held.into_iter().chain(None)
    }

    /// The size of `report`, if it has all that the last one of its kind had, and nothing but text.
    fn repeated(&mut self, report: &Report) -> Option<usize> {
        match report {
            Report::Status(Status {
                extends: true,
                message: Some(message),
                metadata: None,
                history,
                ..
            }) if history.is_empty() => Some(message.size()),
            Report::Chunk(chunk) => {
                let is_plain = !chunk.append && !chunk.last_chunk && chunk.metadata.is_none();
                let last = std::mem::replace(&mut self.chunk, is_plain.then(|| chunk.clone()))?;
                let last = &last.artifact;
                let next = &chunk.artifact;
                (is_plain
                    && last.artifact_id == next.artifact_id
                    && extends(&last.parts, &next.parts))
                .then(|| next.size())
            }
            _ => None,
        }
    }
}

fn is_same_kind(a: &Report, b: &Report) -> bool {
    std::mem::discriminant(a) == std::mem::discriminant(b)
}
