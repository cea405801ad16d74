//! The operations on push configs. [`crate::chores::push`] does the delivering.

use std::sync::Arc;

use a2a_mesh_proto::a2a::{PushConfig, PushPage, PushRequest};
use a2a_mesh_proto::{Error, ErrorKind, TaskId, Version};

use super::Reader;
use crate::entropy;
use crate::store::{Subscription, Write};
use crate::webhooks::Webhooks;

/// Each one multiplies the requests that a task causes.
const MAX_CONFIGS_PER_TASK: usize = 16;

#[derive(Clone)]
pub(crate) struct PushConfigs {
    pub(crate) reader: Reader,
    pub(crate) webhooks: Arc<dyn Webhooks>,
}

impl PushConfigs {
    /// Checks `config` and completes it for `task`. Storing it is left to the caller.
    pub(super) async fn subscription(
        &self,
        task: &TaskId,
        version: Version,
        mut config: PushConfig,
    ) -> Result<Subscription, Error> {
        self.webhooks.check(&config.url).await?;
        let others = self.reader.store.subscriptions(task).await?;
        if config.id.is_empty() {
            // A client that sends its config with every turn must not be called once for each.
            let same = others.iter().find(|other| other.config.url == config.url);
            config.id =
                same.map_or_else(|| format!("{:016x}", entropy::draw()), |it| it.config.id.clone());
        }
        if others.iter().filter(|other| other.config.id != config.id).count()
            >= MAX_CONFIGS_PER_TASK
        {
            let problem = format!("a task may have at most {MAX_CONFIGS_PER_TASK}");
            return Err(Error::invalid("the push config", problem));
        }
        config.task_id = task.to_string();
        config.tenant = String::new();
        Ok(Subscription { config, version, cursor: 0, failures: 0 })
    }

    pub(super) async fn create(
        &self,
        caller: &str,
        version: Version,
        config: PushConfig,
    ) -> Result<PushConfig, Error> {
        let (record, view) = self.reader.load(caller, &config.task_id).await?;
        let mut subscription = self.subscription(&record.id, version, config).await?;
        // A turn that ended before its webhook was registered would otherwise never be reported.
        let state = view.state();
        let has_ended = state.is_terminal() || (state.ends_turn() && record.proposal.is_none());
        subscription.cursor = view.cursor.sequence - u64::from(has_ended);
        let config = subscription.config.clone();
        let write = Write { push: Some(subscription), ..Write::new(record.id) };
        self.reader.store.commit(write).await?;
        Ok(config)
    }

    async fn configs(
        &self,
        caller: &str,
        task: &str,
    ) -> Result<impl Iterator<Item = PushConfig>, Error> {
        let (record, _) = self.reader.load(caller, task).await?;
        Ok(self.reader.store.subscriptions(&record.id).await?.into_iter().map(|it| it.config))
    }

    /// 0.3 lets a caller leave the id out, which means the task's first config.
    pub(super) async fn get(&self, caller: &str, get: &PushRequest) -> Result<PushConfig, Error> {
        let PushRequest { task_id, id, .. } = get;
        let found = self.configs(caller, task_id).await?.find(|it| id.is_empty() || it.id == *id);
        let missing = || format!("task {task_id} has no push config {id:?}");
        found.ok_or_else(|| ErrorKind::TaskNotFound.because(missing()))
    }

    pub(super) async fn list(&self, caller: &str, list: &PushRequest) -> Result<PushPage, Error> {
        let size = if list.page_size == 0 { usize::MAX } else { list.page_size as usize };
        let mut rest =
            self.configs(caller, &list.task_id).await?.filter(|it| it.id >= list.page_token);
        let configs = rest.by_ref().take(size).collect();
        Ok(PushPage { configs, next_page_token: rest.next().map(|it| it.id).unwrap_or_default() })
    }

    pub(super) async fn delete(&self, caller: &str, delete: &PushRequest) -> Result<(), Error> {
        let (record, _) = self.reader.load(caller, &delete.task_id).await?;
        Ok(self.reader.store.unsubscribe(&record.id, &delete.id).await?)
    }
}
