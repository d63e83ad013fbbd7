//! An engine with requests of every kind outstanding, for a liar to answer.

use pinwire_engine::transport::Transport;
use pinwire_engine::{
    Address, Config, Context, Engine, Filter, PeerId, ReceiveId, SendId, SendMode, Tag, Target,
};
use pinwire_memory::{Payload, Plain, Pool, Span};

pub(crate) const VICTIM: PeerId = PeerId(0);
pub(crate) const LIAR: PeerId = PeerId(1);
const BUDGET: usize = 1 << 16;

pub(crate) struct Victim<T> {
    engine: Engine<T>,
    sends: [SendId; 3],
    receives: [ReceiveId; 2],
}

pub(crate) fn engine<T: Transport>(transport: T, me: PeerId) -> Engine<T> {
    let pool = Pool::global().clone();
    Engine::new(
        transport,
        Config { me, budget: BUDGET, expected_peers: 2, receive_limit: BUDGET, pool },
    )
}

impl<T: Transport> Victim<T> {
    pub(crate) fn new(transport: T) -> Self {
        let mut engine = engine(transport, VICTIM);
        let (context, element) = (Context(0), u8::INFO);
        engine.open_group(context, [VICTIM, LIAR].into());
        // In this group the liar leads a shrink that the victim has entered.
        engine.open_group(Context(2), [LIAR, VICTIM].into());
        engine.start_shrink(Context(2), 0);
        let sends = [0, 100, 5000].map(|len| {
            let to = Address { peer: LIAR, context, tag: Tag(0), element };
            let mode = SendMode { synchronous: true, ..SendMode::default() };
            engine.start_send(to, Payload::Owned(vec![0u8; len].into()), mode)
        });
        let filter = Filter { context, source: Some(LIAR), tag: None };
        let receives = [
            (Target::Given(element), vec![0u8; 100].into()),
            (Target::Heap(element), Span::default()),
        ]
        .map(|(target, span)| engine.start_receive(filter, target, span));
        Self { engine, sends, receives }
    }

    pub(crate) fn poll(&mut self) -> bool {
        self.engine.poll()
    }

    /// The liar has hung up. Every request must end, and nothing may be left.
    pub(crate) fn outlive_the_liar(self, mut pass_time: impl FnMut()) {
        let Self { mut engine, sends, receives } = self;
        while engine.departure(LIAR).is_none() || engine.lingering_on().is_some() {
            pass_time();
            engine.poll();
            engine.check();
        }
        assert!(sends.into_iter().all(|send| engine.finish_send(send).is_some()));
        assert!(receives.into_iter().all(|receive| engine.finish_receive(receive).is_some()));
        engine.leave();
        assert_eq!((engine.holdings(), engine.budget_use().free), ([0; 3], BUDGET));
    }
}
