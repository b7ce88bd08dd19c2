//! A table's rows, parsed on another thread while the caller interprets the earlier ones.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};

use anyhow::Context;

use super::rows::{LOOKAHEAD_BYTES, LOOKAHEAD_ROWS, Row, RowBlock};

const BLOCK_ROWS: usize = 1024;
const BLOCK_BYTES: usize = 256 << 10;

/// `Ok(None)` marks the end, so that a producer's panic can't pass for the end of the file.
type Message = anyhow::Result<Option<RowBlock>>;

/// The producer's end of a [`RowStream`].
pub struct RowSink {
    block: RowBlock,
    sender: SyncSender<Message>,
    recycled: Receiver<RowBlock>,
}

impl RowSink {
    /// Returns false once the stream has been dropped.
    #[inline]
    pub fn push(&mut self, row: &Row) -> bool {
        self.block.push_row(row);
        self.block.count_rows() < BLOCK_ROWS && self.block.count_bytes() < BLOCK_BYTES || self.send_block()
    }

    fn send_block(&mut self) -> bool {
        let block = std::mem::replace(&mut self.block, self.recycled.try_recv().unwrap_or_default());
        self.block.clear();
        self.sender.send(Ok(Some(block))).is_ok()
    }
}

pub struct RowStream {
    /// Rows that come before those of `block`.
    pub ahead: VecDeque<Row>,
    block: RowBlock,
    next_index: usize,
    is_at_end: bool,
    receiver: Receiver<Message>,
    recycler: Sender<RowBlock>,
}

impl RowStream {
    pub fn spawn(produce: impl FnOnce(&mut RowSink) -> anyhow::Result<()> + Send + 'static) -> Self {
        let ((sender, receiver), (recycler, recycled)) = (mpsc::sync_channel(4), mpsc::channel());
        std::thread::spawn(move || {
            let mut sink = RowSink { block: RowBlock::default(), sender, recycled };
            let outcome = produce(&mut sink);
            sink.send_block();
            _ = sink.sender.send(outcome.map(|()| None));
        });
        Self {
            ahead: VecDeque::new(),
            block: RowBlock::default(),
            next_index: 0,
            is_at_end: false,
            receiver,
            recycler,
        }
    }

    /// Reads the next row that isn't blank into `row`. Returns false at the end.
    #[inline]
    pub fn read_row(&mut self, row: &mut Row) -> anyhow::Result<bool> {
        match self.ahead.pop_front() {
            Some(next) => *row = next,
            None => return self.receive_row(row),
        }
        Ok(true)
    }

    pub fn look_ahead(&mut self) -> anyhow::Result<&[Row]> {
        let (mut row, mut byte_count) =
            (Row::default(), self.ahead.iter().map(Row::count_bytes).sum::<usize>());
        while self.ahead.len() < LOOKAHEAD_ROWS
            && byte_count < LOOKAHEAD_BYTES
            && self.receive_row(&mut row)?
        {
            byte_count += row.count_bytes();
            self.ahead.push_back(std::mem::take(&mut row));
        }
        Ok(self.ahead.make_contiguous())
    }

    #[inline]
    fn receive_row(&mut self, row: &mut Row) -> anyhow::Result<bool> {
        while self.next_index == self.block.count_rows() {
            if self.is_at_end {
                return Ok(false);
            }
            let block = self.receiver.recv().context("the file is corrupt: its parser failed")??;
            (self.is_at_end, self.next_index) = (block.is_none(), 0);
            _ = self.recycler.send(std::mem::replace(&mut self.block, block.unwrap_or_default()));
        }
        self.block.copy_row(self.next_index, row);
        self.next_index += 1;
        Ok(true)
    }
}
