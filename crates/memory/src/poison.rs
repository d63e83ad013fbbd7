//! Makes a use after free visible: a late reader sees poison, and a late writer is caught.

use crate::loan::abort;
use crate::pool::Block;

const POISON: u64 = 0xDBDB_DBDB_DBDB_DBDB;

pub(crate) fn fill(block: &mut Block) {
    // SAFETY: the block is being freed, so no span refers to it, and it is aligned to a line.
    unsafe { std::slice::from_raw_parts_mut(block.start().cast().as_ptr(), words(block)) }
        .fill(POISON);
}

pub(crate) fn check(block: &Block) {
    // SAFETY: the block was just cut, so no span refers to it, and it is aligned to a line.
    let words: &[u64] =
        unsafe { std::slice::from_raw_parts(block.start().cast().as_ptr(), words(block)) };
    if let Some(index) = words.iter().position(|&word| word != POISON && word != 0) {
        abort(&format!("byte {} of a free block was overwritten", index * 8));
    }
}

fn words(block: &Block) -> usize {
    block.size / size_of::<u64>()
}
