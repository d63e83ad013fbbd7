//! Non-blocking collectives.

use std::sync::{Arc, Barrier, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use pinwire::{Builder, Sum, Transport, wait_all, wait_any};

use crate::{TIME_LIMIT, on, on_built};

#[test]
fn many_may_be_outstanding_beside_messages_and_end_in_any_order() {
    for transport in [Transport::Shm, Transport::Tcp] {
        on_built(Builder::new().transport(transport), 3, |world| {
            let len = |index: usize| [1, 900, 40_000][index % 3];
            let start = |index| world.start_all_reduce(vec![index; len(index)], Sum);
            let mut requests: Vec<_> = (0..60).map(start).collect();
            let (me, mut arrived) = (world.rank(), [9]);
            world.exchange((me + 1) % 3, (me + 2) % 3).send_recv(&[me], &mut arrived)?;
            assert_eq!(arrived, [(me + 2) % 3]);
            world.barrier()?;
            let mut sums = wait_all(requests.split_off(me * 20))?;
            while let Some((_, sum)) = wait_any(&mut requests) {
                sums.push(sum?);
            }
            sums.sort();
            assert!(sums.into_iter().eq((0..60).map(|index| vec![3 * index; len(index)])));
            Ok(())
        });
    }
}

#[test]
fn a_thread_that_waits_runs_the_rest_itself() {
    for len in [1, 100_000] {
        on(2, move |world| {
            // The helper rightly steps in if this thread is kept from its wait, so one success will do.
            let mut has_run_here = false;
            for _ in 0..5 {
                thread::sleep(Duration::from_millis(20 * world.rank() as u64));
                let (caller, (tell, told)) = (thread::current().id(), mpsc::channel());
                let add = move |a: u32, b| {
                    tell.send(thread::current().id() == caller).unwrap();
                    a + b
                };
                assert_eq!(world.start_all_reduce_with(vec![1; len], add).wait()?, vec![2; len]);
                has_run_here |= told.try_iter().min() == Some(true);
            }
            assert!(has_run_here);
            Ok(())
        });
    }
}

#[test]
fn thousands_may_wait_for_a_late_rank() {
    let have_started = Arc::new(Barrier::new(3));
    on(3, move |world| {
        let start = || Vec::from_iter((0..3000).map(|i| world.start_all_reduce(vec![i], Sum)));
        let early = (world.rank() > 0).then(start);
        have_started.wait();
        let sums = wait_all(early.unwrap_or_else(start))?;
        assert!(sums.into_iter().eq((0..3000).map(|i| [3 * i])));
        Ok(())
    });
}

#[test]
fn one_advances_while_its_rank_makes_no_call() {
    let others_are_done = Arc::new(Barrier::new(3));
    on(3, move |world| {
        let mut data = world.alloc_from(vec![1u32; 300_000])?;
        if world.rank() == 0 {
            let request = world.start_all_reduce(data, Sum);
            others_are_done.wait();
            data = request.wait()?;
        } else {
            world.all_reduce(&mut data[..], Sum)?;
            others_are_done.wait();
        }
        assert!(data.iter().all(|&sum| sum == 3));
        Ok(())
    });
}

#[test]
fn a_dropped_one_runs_to_its_end_even_if_its_rank_closes() {
    on(3, |world| {
        let mut data = vec![1u32; 300_000];
        if world.rank() == 0 {
            drop(world.start_all_reduce(data, Sum));
            return world.close();
        }
        thread::sleep(Duration::from_millis(50));
        world.all_reduce(&mut data, Sum)?;
        assert!(data.iter().all(|&sum| sum == 3));
        Ok(())
    });
}

#[test]
fn one_can_be_tested_and_waited_for_briefly_but_not_cancelled() {
    on(2, |world| {
        if world.rank() == 1 {
            world.from(0).recv_into::<u8>(&mut [])?;
            return world.barrier();
        }
        let mut barrier = world.start_barrier();
        assert!(!barrier.test() && !barrier.wait_timeout(Duration::from_millis(5)));
        assert!(!barrier.cancel());
        world.to(1).send::<u8>(&[])?;
        assert!(barrier.wait_timeout(TIME_LIMIT) && barrier.test());
        barrier.wait()
    });
}

#[test]
fn one_can_be_awaited() {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    on(3, |world| {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut sums = std::pin::pin!(async {
            for len in [1, 50_000].repeat(20) {
                assert!(world.start_all_reduce(vec![1; len], Sum).await? == vec![3; len]);
            }
            Ok(())
        });
        loop {
            match sums.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => thread::park(),
            }
        }
    });
}
