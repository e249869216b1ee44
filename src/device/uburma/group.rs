//! A pair of CQs and its queue pairs, as the driver controls them.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::capabilities::Capabilities;
use super::context::Context;
use super::cq::{Cq, Events};
use super::diagnosis;
use super::queues::{ReceiveQueue, ReceiveShape, SendQueue, SendShape, State};
use crate::error::{Error, Result};
use crate::provider::{Group, GroupParts, GroupSpec, Jetty, JettyParts, JettySpec};
use crate::sqe::Depth;

/// The most retries that surely end: 7 may mean no limit.
const RNR_RETRIES: u8 = 6;
/// The most completion events that one command takes.
const EVENT_BATCH: u32 = 16;

/// Fields are in the order in which they are torn down.
struct Cqs {
    receive: Cq,
    send: Cq,
    events: Option<Events>,
    context: Arc<Context>,
    capabilities: Capabilities,
}

pub(super) fn create(
    context: &Arc<Context>,
    capabilities: Capabilities,
    spec: GroupSpec,
) -> Result<GroupParts> {
    context.host().check()?;
    let events = spec.events.then(|| Events::new(context)).transpose()?;
    let send = Cq::create(context, spec.send_depth.get(), events.as_ref(), None)?;
    let receive = Cq::create(context, spec.receive_depth.get(), events.as_ref(), Some(&send))?;
    Ok(GroupParts {
        send: send.parts(context)?,
        receive: receive.parts(context)?,
        control: Box::new(Cqs { receive, send, events, context: context.clone(), capabilities }),
    })
}

impl Group for Cqs {
    fn create_jetty(&mut self, spec: JettySpec) -> Result<JettyParts> {
        self.context.host().check()?;
        let (context, waker) = (&self.context, Events::waker(self.events.as_ref()));
        let Capabilities { limits, priority, receive_sges, .. } = self.capabilities;
        // The kernel gives no jetty without a receive queue, so one that only sends gets the least.
        let (depth, sges) =
            spec.receive_depth.map_or((Depth::MIN, 1), |depth| (depth.get(), receive_sges.get()));
        let shape = ReceiveShape { depth, sges, token: spec.token };
        let receive = ReceiveQueue::create(context, shape, &self.receive, &waker)?;
        let shape = SendShape {
            depth: spec.send_depth,
            sges: limits.max_sges.get(),
            inline: limits.max_inline,
            priority,
            rnr_retries: RNR_RETRIES,
            suspend_on_error: spec.suspend_on_error,
        };
        let send =
            SendQueue::create(context, shape, [&self.send, &self.receive], &receive, &waker)?;
        send.watch.belongs_to(send.id);
        receive.watch.belongs_to(send.id);
        Ok(JettyParts {
            id: send.id,
            send: send.parts(context)?,
            receive: spec.receive_depth.map(|_| receive.parts()).transpose()?,
            control: Box::new(Pair { send, receive, context: context.clone() }),
        })
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.events.as_ref().map(Events::fd)
    }

    fn check(&mut self) -> Result<()> {
        self.context.alerts.deliver()?;
        if self.send.watch.has_failed() || self.receive.watch.has_failed() {
            return Err(Error::DeviceFailed { problem: "a completion queue has had an error" });
        }
        Ok(())
    }

    fn take_events(&mut self) -> Result<[bool; 2]> {
        // A child's waker is its parent's.
        self.context.host().check()?;
        self.events.iter().for_each(Events::clear_waker);
        self.check()?;
        let cqs = [&self.send.watch, &self.receive.watch];
        let mut raised = [false; 2];
        while let Some(events) = &self.events {
            let cookies = events.take(EVENT_BATCH, 0)?;
            raised = [0, 1].map(|cq| raised[cq] || cookies.contains(&cqs[cq].cookie));
            if cookies.len() < EVENT_BATCH as usize {
                break;
            }
        }
        Ok(raised)
    }
}

/// Fields are in the order in which they are torn down.
struct Pair {
    send: SendQueue,
    receive: ReceiveQueue,
    context: Arc<Context>,
}

impl Jetty for Pair {
    fn stop(&mut self) -> Result<()> {
        // Receives first: once the flush-done CQE is seen, their buffers go back to the caller.
        self.receive.enter(&self.context, State::Error)?;
        self.send.enter(&self.context, State::Error)
    }

    fn restart(&mut self) -> Result<()> {
        self.send.enter(&self.context, State::Reset)?;
        self.receive.enter(&self.context, State::Reset)?;
        // An event about the queue's last life must not stop the next.
        self.context.alerts.deliver()?;
        self.send.watch.clear();
        self.receive.watch.clear();
        self.receive.enter(&self.context, State::Ready)?;
        self.send.enter(&self.context, State::Ready)
    }

    fn is_suspended(&self) -> bool {
        self.send.watch.has_failed() || self.receive.watch.has_failed()
    }

    fn describe(&self) -> Option<String> {
        let view = diagnosis::jetty(&self.context.channel, self.send.handle);
        Some(view.unwrap_or_else(|error| error.to_string()))
    }

    fn destroy(&mut self) -> Result<()> {
        self.send.delete.run().and(self.receive.delete.run())
    }
}
