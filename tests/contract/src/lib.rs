//! What every [`Store`] must do. Each store's own tests call [`check`].

mod entries;
mod tasks;

use a2a_mesh_actors::store::{Store, StoreError};

type Checked = Result<(), StoreError>;

/// Panics at the first thing that `store`, which must be empty, gets wrong.
pub async fn check(store: &dyn Store) -> Checked {
    tasks::a_write_with_a_stale_fence_stores_nothing(store).await?;
    tasks::of_two_writes_with_one_fence_only_one_is_stored(store).await?;
    tasks::a_proposal_lasts_as_long_as_its_record_has_it(store).await?;
    tasks::a_copy_is_in_no_list_and_has_no_key(store).await?;
    tasks::a_task_that_is_purged_takes_no_further_write(store).await?;
    entries::the_first_claim_stands_until_it_is_void(store).await?;
    entries::the_latest_place_of_each_agent_stands(store).await?;
    entries::a_page_ends_with_all_of_a_subject(store).await?;
    entries::a_tasks_own_entries_are_unsent_until_they_are_marked(store).await?;
    entries::old_places_are_deleted_and_old_claims_are_not(store).await?;
    entries::a_share_is_kept(store).await
}
