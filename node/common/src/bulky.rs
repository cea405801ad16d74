//! Keeps long encoding and decoding from holding up other requests.

/// A few milliseconds' worth.
const BULKY_BYTES: usize = 1 << 20;

/// Does `work` on so many `bytes`. If they are many, another thread takes over this one's tasks.
pub fn bulky<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > BULKY_BYTES { tokio::task::block_in_place(work) } else { work() }
}
