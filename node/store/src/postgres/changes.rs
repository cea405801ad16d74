//! Writes, as the columns that the schema's function `commit` takes.

use a2a_mesh_actors::store::{Entry, Fence, Head, Names, Subscription, Write};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::event::{SharedUpdate, Update};
use a2a_mesh_proto::{NodeId, json};
use jiff::Timestamp;
use url::Url;

use super::params::{Param, text};
use super::rows::{conversation, digest};
use crate::headers::Seal;
use crate::{encode, int, stage};

pub(super) type Columns<'a> = Vec<Box<dyn Param + 'a>>;

/// Each expression makes one array, of its value for every `$row` of `$rows`.
macro_rules! columns {
    ($rows:expr, |$row:ident| $($value:expr),* $(,)?) => {
        vec![$(Box::new(Vec::from_iter($rows.iter().map(|$row| $value))) as Box<dyn Param>),*]
    };
}

/// One write. It is encoded before it is queued, so that the writer spends its time on the database.
pub(super) struct Change {
    pub(super) id: String,
    fence: Fence,
    sequence: u64,
    replaces: bool,
    /// Its holder has yet to hear of it.
    is_given: bool,
    head: Option<HeadRow>,
    /// Empty keeps the stored one.
    proposal: Option<String>,
    events: Vec<EventRow>,
    names: Option<NamesRow>,
    places: Vec<Entry>,
    pub(super) pushes: Vec<PushRow>,
}

struct HeadRow {
    holder: Option<NodeId>,
    is_stranded: bool,
    is_copy: bool,
    owner: String,
    agent: String,
    key: Option<[u8; 16]>,
    conversation: Option<[u8; 16]>,
    worker: Option<NodeId>,
    backend: Option<String>,
    state: i16,
    updated: i64,
    stage: (u8, i64),
    record: String,
    outline: Option<String>,
    outlined: u64,
    headers: Option<Vec<u8>>,
}

struct EventRow {
    sequence: u64,
    epoch: u32,
    stored_at: i64,
    is_chunk: bool,
    /// Encoded already.
    update: SharedUpdate,
}

pub(super) struct NamesRow {
    task: String,
    owner: String,
    agent: String,
    conversation: Option<[u8; 16]>,
    agents_task: [u8; 16],
    has_context: bool,
    backend: Option<String>,
    stored_at: i64,
    names: String,
}

pub(super) struct PushRow {
    task: String,
    id: [u8; 16],
    host: String,
    version: &'static str,
    cursor: i64,
    config: String,
}

impl Change {
    /// `writer` is the node that makes it. `stored_at` gives the time of each event, by its place in the write.
    pub(super) fn new(
        write: Write,
        fence: Fence,
        writer: NodeId,
        seal: &Seal,
        stored_at: impl Fn(usize) -> Timestamp,
    ) -> Self {
        let Write { id, head, events, replaces, push, names, proposal, entries, .. } = write;
        encode(&events);
        let row = |(place, it): (usize, &a2a_mesh_proto::event::Event)| EventRow {
            sequence: it.id.sequence,
            epoch: it.id.epoch,
            stored_at: stored_at(place).as_millisecond(),
            is_chunk: matches!(*it.update, Update::Artifact(_)),
            update: it.update.clone(),
        };
        let keeps_proposal = head.as_ref().is_none_or(|it| it.record.proposal.is_some());
        let proposal =
            proposal.map(|turn| bulky(turn.size(), || json::encode_sized(&*turn, turn.size())));
        let head = head.map(|head| HeadRow::new(head, writer, seal));
        let backend = head.as_ref().and_then(|it| it.backend.clone());
        Self {
            id: text(id.as_str()),
            fence,
            sequence: events.last().map_or(fence.sequence, |it| it.id.sequence),
            replaces,
            is_given: head
                .as_ref()
                .is_some_and(|it| it.stage.0 == stage::ACTIVE && it.holder != Some(writer)),
            head,
            proposal: keeps_proposal.then(|| proposal.unwrap_or_default()),
            events: events.iter().enumerate().map(row).collect(),
            names: names.map(|it| NamesRow::new(it, backend, stored_at(0))),
            places: entries.into_iter().filter(|it| it.version > 0).collect(),
            pushes: push.iter().map(PushRow::new).collect(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let head = self
            .head
            .as_ref()
            .map_or(0, |it| it.record.len() + it.outline.as_ref().map_or(0, String::len));
        head + self.proposal.as_ref().map_or(0, String::len)
            + self.events.iter().map(|it| it.update.json().len()).sum::<usize>()
    }
}

impl HeadRow {
    fn new(
        Head { record, outline, state, is_copy, is_void, updated, stage }: Head,
        writer: NodeId,
        seal: &Seal,
    ) -> Self {
        let stage = stage::columns(stage);
        let holder = (stage.0 != stage::ENDED).then(|| record.holder.unwrap_or(writer));
        Self {
            is_stranded: record.is_stranded && holder.is_some(),
            holder,
            is_copy,
            owner: if is_void { String::new() } else { text(&record.owner) },
            agent: text(&record.agent),
            key: record.key.as_ref().filter(|_| !is_copy).map(|key| digest(&record.owner, key)),
            conversation: conversation(&record.owner, &record.context_id, &record.id),
            worker: record.worker,
            backend: record.needed_backend().map(Into::into),
            state: state as i16,
            updated: updated.as_millisecond(),
            stage,
            outline: outline.as_ref().map(json::encode),
            outlined: outline.map_or(0, |it| it.cursor.sequence),
            headers: seal.close(&record.headers),
            record: json::encode(&record),
        }
    }
}

impl NamesRow {
    pub(super) fn new(names: Names, backend: Option<String>, stored_at: Timestamp) -> Self {
        let Names { task, owner, agent, context_id, agents_task, agents_context } = &names;
        Self {
            task: text(task.as_str()),
            owner: text(owner),
            agent: text(agent),
            conversation: conversation(owner, context_id, task),
            agents_task: digest(agent, agents_task),
            has_context: !agents_context.is_empty(),
            backend,
            stored_at: stored_at.as_millisecond(),
            names: json::encode(&names),
        }
    }
}

impl PushRow {
    pub(super) fn new(Subscription { config, version, cursor, .. }: &Subscription) -> Self {
        Self {
            task: text(&config.task_id),
            id: digest(&config.task_id, &config.id),
            host: Url::parse(&config.url)
                .ok()
                .as_ref()
                .and_then(Url::host_str)
                .unwrap_or_default()
                .into(),
            version: version.name(),
            cursor: int(*cursor),
            config: json::encode(config),
        }
    }

    /// As the function `subscribe` takes them.
    pub(super) fn values(&self) -> Columns<'_> {
        let Self { task, id, host, version, cursor, config } = self;
        vec![
            Box::new(&**task),
            Box::new(&id[..]),
            Box::new(&**host),
            Box::new(*version),
            Box::new(*cursor),
            Box::new(config.as_bytes()),
        ]
    }
}

/// All of the arguments of `commit`.
pub(super) fn of_batch<'a>(
    writer: &'a NodeId,
    now: Timestamp,
    changes: &[&'a Change],
) -> Columns<'a> {
    let heads = Vec::from_iter(changes.iter().map(|it| it.head.as_ref()));
    let events = Vec::from_iter(
        changes.iter().flat_map(|change| change.events.iter().map(|it| (&*change.id, it))),
    );
    let pushes = Vec::from_iter(changes.iter().flat_map(|it| &it.pushes));
    let parts: [Columns; 8] = [
        vec![Box::new(&writer.0[..]), Box::new(now.as_millisecond())],
        columns!(
            changes,
            |it| &*it.id,
            int(it.fence.term),
            int(it.fence.serial),
            int(it.fence.sequence),
            int(it.sequence),
            it.replaces,
            it.head.as_ref().and_then(|head| node(&head.holder)),
            it.is_given
        ),
        columns!(
            heads,
            |it| it.map(|it| it.is_stranded),
            it.map(|it| it.is_copy),
            it.map(|it| &*it.owner),
            it.map(|it| &*it.agent),
            it.and_then(|it| bytes(&it.key)),
            it.and_then(|it| bytes(&it.conversation)),
            it.and_then(|it| node(&it.worker)),
            it.and_then(|it| it.backend.as_deref()),
            it.map(|it| it.state),
            it.map(|it| it.updated),
            it.map(|it| i16::from(it.stage.0)),
            it.map(|it| it.stage.1),
            it.map(|it| it.record.as_bytes()),
            it.and_then(|it| bytes(&it.outline)),
            it.map(|it| int(it.outlined)),
            it.and_then(|it| bytes(&it.headers))
        ),
        columns!(changes, |it| bytes(&it.proposal)),
        columns!(
            events,
            |it| it.0,
            int(it.1.sequence),
            int(it.1.epoch),
            it.1.stored_at,
            it.1.is_chunk,
            it.1.update.json().as_bytes()
        ),
        of_names(&Vec::from_iter(changes.iter().flat_map(|it| &it.names))),
        of_places(&Vec::from_iter(changes.iter().flat_map(|it| &it.places))),
        columns!(
            pushes,
            |it| &*it.task,
            &it.id[..],
            &*it.host,
            it.version,
            it.cursor,
            it.config.as_bytes()
        ),
    ];
    parts.into_iter().flatten().collect()
}

pub(super) fn of_names<'a>(names: &[&'a NamesRow]) -> Columns<'a> {
    columns!(
        names,
        |it| &*it.task,
        &*it.owner,
        &*it.agent,
        bytes(&it.conversation),
        &it.agents_task[..],
        it.has_context,
        it.backend.as_deref(),
        it.stored_at,
        it.names.as_bytes()
    )
}

pub(super) fn of_places<'a>(places: &[&'a Entry]) -> Columns<'a> {
    columns!(
        places,
        |it| text(it.task.as_str()),
        it.subject.to_bytes().to_vec(),
        text(&it.agent),
        node(&it.worker),
        int(it.version)
    )
}

pub(super) fn as_params<'a>(columns: &'a Columns) -> Vec<&'a dyn Param> {
    columns.iter().map(|it| &**it as &dyn Param).collect()
}

fn bytes(value: &Option<impl AsRef<[u8]>>) -> Option<&[u8]> {
    value.as_ref().map(AsRef::as_ref)
}

fn node(node: &Option<NodeId>) -> Option<&[u8]> {
    node.as_ref().map(|it| &it.0[..])
}
