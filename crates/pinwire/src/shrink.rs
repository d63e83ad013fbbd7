//! Going on after a loss.

use std::sync::atomic::Ordering;

use pinwire_engine::{Plan, Verdict};
use pinwire_runtime::{Patience, Step};

use crate::startup::GroupContext;
use crate::{Error, ErrorKind, Group, Result};

/// # Failures
impl Group {
    /// Makes a group of the ranks that remain, in their old order. Each of them must call it, once.
    ///
    /// The first call revokes this group on every rank: what waits in it, and whatever is tried in
    /// it later, fails with [`ErrorKind::Revoked`]. All get the same new group, even if more ranks
    /// die meanwhile. It may hold a rank that died at the last moment, which is then a loss like any
    /// other.
    ///
    /// If a missing rank may still be running, as when its host is silent, only a strict majority
    /// of this group goes on. The rest fail with [`ErrorKind::Outnumbered`].
    ///
    /// ```
    /// use pinwire::Sum;
    ///
    /// let totals = pinwire::local(3, |mut world| {
    ///     if world.rank() == 0 {
    ///         return None;
    ///     }
    ///     loop {
    ///         match world.all_reduce_one(1, Sum) {
    ///             Ok(total) => return Some(total),
    ///             Err(_) => world = world.shrink().ok()?,
    ///         }
    ///     }
    /// })?;
    /// assert_eq!(totals, [None, Some(2), Some(2)]);
    /// # Ok::<(), pinwire::Error>(())
    /// ```
    pub fn shrink(&self) -> Result<Self> {
        self.check_origin()?;
        let (me, context, completed) = (self.rank(), self.context(), self.completed_collectives());
        // Relaxed: the flag guards no other memory.
        if self.has_shrunk().swap(true, Ordering::Relaxed) {
            let text = format_args!("rank {me} has shrunk this group before; use the new one");
            return Err(Error::new(ErrorKind::BadArgument, text));
        }
        // No collective has this number, so no split or duplicate has the same context.
        let offspring = self.expect_offspring(u64::MAX, 0);
        self.driver().with(|engine| engine.start_shrink(context, completed));
        match self.await_verdict()? {
            Verdict::Agreed(plan) if plan.missing.contains(&me) => Err(Error::new(
                ErrorKind::Outnumbered,
                format_args!("the other ranks lost touch with rank {me}, and go on without it"),
            )),
            Verdict::Agreed(plan) => Ok(self.survivors(offspring, &plan)),
            Verdict::Outnumbered(doubtful) => {
                let text = format_args!(
                    "rank {me} cannot shrink its group of {}: it has no majority in reach, and ranks \
                     {doubtful:?} may still be running. Check the network, and restart this rank",
                    self.size()
                );
                let error = Error::new(ErrorKind::Outnumbered, text);
                Err(doubtful.first().copied().into_iter().fold(error, Error::about))
            }
        }
    }

    /// For a group made by [`shrink`](Self::shrink), how many of the old group's collectives every
    /// survivor completed. Some may have completed more, so this is where all can resume.
    pub fn completed_before_shrink(&self) -> Option<u64> {
        self.shrunk_after().get().copied()
    }

    fn await_verdict(&self) -> Result<Verdict> {
        let (context, driver) = (self.context(), self.driver());
        let report = || self.report_wait("the other ranks to call shrink");
        let mut lacks_quorum = false;
        loop {
            // Word of an exit comes at once, and word of a silent host within this time.
            let timeout = lacks_quorum.then_some(self.endpoint().settings.silence_timeout);
            let change = driver.wait(&mut Patience::new(timeout), &report, |engine, _| {
                let moved = engine.poll();
                match engine.verdict(context) {
                    Ok(None) if engine.lacks_quorum(context) == lacks_quorum => {
                        Step::Pending(moved)
                    }
                    verdict => Step::Ready(verdict.map(|verdict| verdict.cloned())),
                }
            });
            match change.transpose().map_err(|fault| self.explain(fault))? {
                Some(Some(verdict)) => return Ok(verdict),
                Some(None) => lacks_quorum = !lacks_quorum,
                None => driver.with(|engine| engine.resign(context)),
            }
        }
    }

    fn survivors(&self, context: GroupContext, plan: &Plan) -> Self {
        let kept: Vec<_> = (0..self.size()).filter(|rank| !plan.missing.contains(rank)).collect();
        let group = self.offspring(context, &kept);
        group.shrunk_after().get_or_init(|| plan.completed);
        group
    }
}
