//! Requests as futures.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use pinwire::{ErrorKind, Request};
use tokio::time::{sleep, timeout};

use crate::harness::*;

pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

/// Counts the polls that come after a request has had far longer than it polls for itself.
async fn counted<T>(mut request: Request<T>, polls: &Cell<usize>) -> pinwire::Result<T> {
    let start = Instant::now();
    poll_fn(|context| {
        polls.set(polls.get() + usize::from(start.elapsed() > BRIEF / 2));
        Pin::new(&mut request).poll(context)
    })
    .await
}

#[apply(on_every_transport!)]
fn an_idle_future_is_polled_only_to_end(job: Job) {
    job.together(2, |world| {
        for len in job.lengths() {
            let polls = Cell::new(0);
            if world.rank() == 0 {
                meet(world);
                thread::sleep(5 * BRIEF);
                let send = world.to(1).synchronous().start_send(pattern_buf(world, 0, len));
                block_on(counted(send, &polls)).unwrap();
            } else {
                let (wanted, silent) = (world.from(0).start_take(), world.from(0).tag(1).start_probe());
                meet(world);
                block_on(async {
                    tokio::select! {
                        result = counted(wanted, &polls) => assert_pattern(&result.unwrap().0, 0, len),
                        _ = silent => panic!("nothing has tag 1"),
                        () = sleep(AMPLE) => panic!("the request was never woken"),
                    }
                });
            }
            // On a busy machine the last of its own polls may come late, and any may yield once.
            assert!(polls.get() <= 6, "{} polls", polls.get());
        }
    });
}

#[apply(on_every_transport!)]
fn futures_that_are_always_ready_let_other_tasks_run(job: Job) {
    job.together(1, |world| {
        block_on(async {
            let other = tokio::spawn(async {});
            while !other.is_finished() {
                world.to(0).start_send(vec![0u8]).await.unwrap();
                world.from(0).start_recv_vec::<u8>().await.unwrap();
            }
        });
    });
}

#[apply(on_every_transport!)]
fn a_future_that_is_made_anew_at_every_tick_does_not_spin_without_traffic(job: Job) {
    job.together(1, |world| {
        let polls = Cell::new(0);
        for tick in 0..20 {
            let mut receive = world.from(0).start_probe();
            let polled = poll_fn(|context| {
                polls.set(polls.get() + usize::from(tick >= 10));
                Pin::new(&mut receive).poll(context)
            });
            assert!(block_on(async { timeout(Duration::from_millis(2), polled).await }).is_err());
        }
        assert!(polls.get() <= 40, "{} polls", polls.get());
    });
}

#[apply(on_every_transport!)]
fn a_receive_that_loses_a_select_loses_no_message(job: Job) {
    let messages = job.lengths().into_iter().cycle().take(30).enumerate();
    job.pair(
        |world| {
            messages.clone().for_each(|(seed, len)| world.to(1).send(&pattern(seed, len)).unwrap())
        },
        |world| {
            block_on(async {
                for (seed, len) in messages.clone() {
                    // The first attempt is never polled, and each later one gets longer.
                    let mut turns = 0;
                    let (bytes, _) = loop {
                        let rival = async {
                            for _ in 0..turns {
                                sleep(Duration::ZERO).await;
                            }
                        };
                        tokio::select! {
                            biased;
                            () = rival => {}
                            result = world.from(0).start_recv_vec() => break result.unwrap(),
                        }
                        turns += 1;
                    };
                    assert_pattern(&bytes, seed, len);
                }
            })
        },
    );
}

#[apply(on_every_transport!)]
fn a_long_message_reaches_receives_that_are_each_dropped_after_one_poll(job: Job) {
    const LEN: usize = 6 << 20;
    job.pair(
        |world| {
            world.to(1).send(&pattern(0, LEN)).unwrap();
            meet(world);
        },
        |world| {
            let mut attempt = || {
                let mut receive = world.from(0).start_recv_into(vec![0u8; LEN]);
                match Pin::new(&mut receive).poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(result) => Some(result.unwrap().0),
                    Poll::Pending => None,
                }
            };
            assert_pattern(&until(&mut attempt), 0, LEN);
            meet(world);
        },
    );
}

#[apply(on_every_transport!)]
fn a_future_times_out_with_no_timer_in_its_runtime(job: Job) {
    job.together(2, |world| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (other, polls) = (1 - world.rank(), Cell::new(0));
        let receive = world.from(other).tag(1).timeout(BRIEF).start_probe();
        fails(runtime.block_on(counted(receive, &polls)), ErrorKind::Timeout, &[]);
        let send = world.to(other).synchronous().timeout(BRIEF).start_send(vec![0u8]);
        fails(runtime.block_on(counted(send, &polls)), ErrorKind::Timeout, &[]);
        assert!(polls.get() <= 12, "{} polls", polls.get());
    });
}

#[apply(on_every_transport!)]
fn many_tasks_on_one_thread_each_get_their_message(job: Job) {
    job.together(2, |world| {
        let other = 1 - world.rank();
        let task = |tag: u32| {
            let world = world.clone();
            tokio::spawn(async move {
                let send = world.to(other).tag(tag).synchronous().start_send_value(&tag);
                let receive = world.from(other).tag(tag).start_recv_value::<u32>();
                tokio::try_join!(send, receive).unwrap().1.0
            })
        };
        block_on(async {
            for (tag, task) in (0..100).map(|tag| (tag, task(tag))).collect::<Vec<_>>() {
                assert_eq!(task.await.unwrap(), tag);
            }
        });
    });
}

struct Call<F>(F);

impl<F: Fn()> Wake for Call<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

#[apply(on_every_transport!)]
fn only_the_latest_waker_is_woken_and_it_may_call_the_library(job: Job) {
    job.pair(
        |world| {
            let (wake_ups, woken) = mpsc::channel();
            let [stale, latest] = [1u8, 2].map(|name| {
                let (world, wake_ups) = (world.clone(), wake_ups.clone());
                Waker::from(Arc::new(Call(move || {
                    world.to(1).send(&[name]).unwrap();
                    wake_ups.send(name).unwrap();
                })))
            });
            let mut request = world.from(1).start_recv_vec::<u8>();
            let mut poll = |waker| Pin::new(&mut request).poll(&mut Context::from_waker(waker));
            // It polls for itself at first, and then asks its waker for another poll.
            assert!(poll(Waker::noop()).is_pending());
            thread::sleep(BRIEF);
            assert!(poll(&stale).is_pending() && poll(&latest).is_pending());
            world.to(1).send(&[0u8]).unwrap();
            assert_eq!(woken.recv(), Ok(2));
            assert!(matches!(poll(&latest), Poll::Ready(Ok((bytes, _))) if bytes == [1]));
        },
        |world| {
            assert_eq!(world.from(0).recv_vec::<u8>().unwrap().0, [0]);
            world.to(0).send(&[1u8]).unwrap();
            assert_eq!(world.from(0).recv_vec::<u8>().unwrap().0, [2]);
        },
    );
}
