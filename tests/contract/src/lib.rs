//! What every [`Store`] must do. Each store's own tests call [`check_own`] or [`check_shared`], which
//! panic at the first thing that the store gets wrong. It must be empty.

mod entries;
mod holders;
mod tasks;

use a2a_mesh_actors::store::{Entries, SharedStore, Store, StoreError};
use a2a_mesh_proto::NodeId;

type Checked = Result<(), StoreError>;

/// The nodes whose stores [`check_shared`] is given.
pub const NODES: [NodeId; 2] = [NodeId([1; 32]), NodeId([2; 32])];

pub async fn check_own(store: &dyn Entries) -> Checked {
    check_tasks(store).await?;
    entries::the_first_claim_stands_until_it_is_void(store).await?;
    entries::the_latest_place_of_each_agent_stands(store).await?;
    entries::a_page_ends_with_all_of_a_subject(store).await?;
    entries::a_tasks_own_entries_are_unsent_until_they_are_marked(store).await?;
    entries::old_places_are_deleted_and_old_claims_are_not(store).await?;
    entries::a_share_is_kept(store).await
}

/// `stores` are one store, as each of [`NODES`] has it.
pub async fn check_shared(stores: [&dyn SharedStore; 2]) -> Checked {
    holders::a_write_that_is_made_again_is_stored_once(stores).await?;
    holders::a_key_is_one_tasks_at_any_node(stores).await?;
    holders::only_the_holder_writes_and_it_can_pass_the_task_on(stores).await?;
    holders::what_a_node_held_is_shared_out_and_waits_for_its_backend(stores).await?;
    check_tasks(stores[0]).await
}

async fn check_tasks(store: &dyn Store) -> Checked {
    tasks::a_write_with_a_stale_fence_stores_nothing(store).await?;
    tasks::of_two_writes_with_one_fence_only_one_is_stored(store).await?;
    tasks::a_proposal_lasts_as_long_as_its_record_has_it(store).await?;
    tasks::a_copy_is_in_no_list_and_has_no_key(store).await?;
    tasks::history_and_output_are_replayed_apart(store).await?;
    tasks::a_task_that_is_purged_takes_no_further_write(store).await?;
    tasks::a_purge_takes_all_of_old_tasks_and_nothing_of_their_neighbours(store).await
}
