//! A group's CQs, and the choice of the thread that runs its queues.
//!
//! All the queues of a send CQ run on one thread at a time, so the CQ needs no atomic counter.
//! Inline, that is the owner's, until a WQE stalls; then the group is lent to the device's thread
//! until it has drained. On the other schedules it is always lent.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;
use nix::sys::eventfd::EventFd;

use super::baton::{Baton, Held};
use super::completions::CqWriter;
use super::node::{Node, event_fd, raise};
use super::receivers::Receivers;
use super::send::{SendUnit, Turn};
use super::shm::Header;
use super::{Schedule, offsets};
use crate::doorbell::{ARM_DOORBELL_OFFSET, Arm, ArmDoorbell, CQ_INDEX_MASK, Hook, Record};
use crate::error::Result;
use crate::hint::rarely;
use crate::mapping::{Mapped, Mapping};
use crate::provider::{CqParts, Group, GroupParts, GroupSpec, JettyParts, JettySpec};
use crate::shim::{AtomicBool, fence};
use crate::sqe::{BLOCK_BYTES, Counter, Depth, Eid, Id};

/// A send CQ and its queues.
pub(super) struct Senders {
    pub(super) cq: CqWriter,
    /// Most groups have one queue, which is reached with no pointer to follow.
    first: Option<SendUnit>,
    others: Vec<Option<SendUnit>>,
}

impl Senders {
    /// Returns the queue's index.
    pub(super) fn add(&mut self, unit: SendUnit) -> usize {
        let index = (0..=self.others.len()).find(|&index| self.place(index).0.is_none());
        let index = index.unwrap_or_else(|| {
            self.others.push(None);
            self.others.len()
        });
        *self.place(index).0 = Some(unit);
        index
    }

    /// The place at an index that [`Self::add`] returned, and the CQ.
    #[inline(always)]
    pub(super) fn place(&mut self, index: usize) -> (&mut Option<SendUnit>, &mut CqWriter) {
        let place = index.checked_sub(1).map_or(&mut self.first, |other| &mut self.others[other]);
        (place, &mut self.cq)
    }

    /// Runs every queue. Returns whether any moved, and how the worst one fared.
    fn run_all(&mut self) -> (bool, Turn) {
        let units = self.first.iter_mut().chain(self.others.iter_mut().flatten());
        units.fold((false, Turn::Drained), |(moved, worst), unit| {
            let before = unit.ci();
            let turn = unit.run(&mut self.cq);
            (moved || unit.ci() != before, worst.max(turn))
        })
    }
}

pub(super) struct Shared {
    pub(super) node: Arc<Node>,
    senders: CachePadded<Baton<Senders>>,
    receivers: CachePadded<Baton<Receivers>>,
    pub(super) events: Option<EventFd>,
    /// Whether the device's thread will look at the doorbells again before it sleeps.
    pub(super) watched: AtomicBool,
    /// Set only while the group is at home and not armed, and its first queue is plain, so that this
    /// queue's doorbell has one thing to test. The owner clears it before any of those can change.
    is_clear: AtomicBool,
    send_armed: AtomicBool,
    send_raised: AtomicBool,
}

impl Shared {
    /// What a doorbell does inline: runs the queue at `index`, which has been rung with `pi`.
    ///
    /// # Safety
    ///
    /// The caller must be the group's owner: one of its hooks or control calls.
    #[inline(always)]
    pub(super) unsafe fn run_inline(self: &Arc<Self>, index: usize, pi: Counter) {
        // SAFETY: the caller's promise.
        if let Some((unit, cq)) = unsafe { self.plain(index) }
            && unit.take_lone(pi, cq)
        {
            return;
        }
        // SAFETY: the caller's promise.
        rarely(move || unsafe { self.run_several(index) });
    }

    /// The queue at `index` and the CQ, if that queue is plain, at home and not armed.
    ///
    /// # Safety
    ///
    /// As for [`Baton::at_home`].
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller is the only one")]
    unsafe fn plain(&self, index: usize) -> Option<(&mut SendUnit, &mut CqWriter)> {
        // SAFETY: the caller's promise, and what `is_clear` vouches for.
        unsafe {
            if index == 0 {
                let Senders { first, cq, .. } =
                    self.is_clear.load(Relaxed).then(|| self.senders.assume_at_home())?;
                return Some((first.as_mut().unwrap_unchecked(), cq));
            }
            let (unit, cq) = self.senders.at_home()?.place(index);
            Some((unit.as_mut().filter(|unit| self.is_clear_for(unit))?, cq))
        }
    }

    #[inline(always)]
    fn is_clear_for(&self, unit: &SendUnit) -> bool {
        unit.is_plain() && !self.send_armed.load(Relaxed)
    }

    /// # Safety
    ///
    /// As for [`Self::run_inline`].
    #[inline(never)]
    unsafe fn run_several(self: &Arc<Self>, index: usize) {
        if index == 0 {
            self.is_clear.store(false, Relaxed);
        }
        // SAFETY: the caller's promise.
        let senders = unsafe { self.senders.at_home() };
        if let Some((Some(unit), cq)) = senders.map(|senders| senders.place(index)) {
            let before = cq.pi();
            let turn = unit.run_inline(cq);
            if self.send_armed.load(Relaxed) && cq.pi() != before {
                self.raise_for_completions();
            }
            if turn == Turn::Drained {
                if index == 0 {
                    self.is_clear.store(self.is_clear_for(unit), Relaxed);
                }
                return;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.retry() };
    }

    /// Runs `f` on the receive side, which is never lent.
    ///
    /// # Safety
    ///
    /// As for [`Self::run_inline`].
    #[inline(always)]
    pub(super) unsafe fn receive(&self, f: impl FnOnce(&mut Receivers)) {
        // SAFETY: the caller's promise.
        if let Some(receivers) = unsafe { self.receivers.at_home() } {
            f(receivers);
        }
    }

    /// # Safety
    ///
    /// As for [`Baton::claim`].
    unsafe fn claim(&self) -> Held<'_, Senders> {
        self.is_clear.store(false, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.senders.claim() }
    }

    /// Inline, gives stalled queues a turn on the owner's thread. The group is lent while any stalls.
    ///
    /// # Safety
    ///
    /// As for [`Self::run_inline`].
    #[cold]
    unsafe fn retry(self: &Arc<Self>) {
        // SAFETY: the caller's promise.
        let mut senders = unsafe { self.claim() };
        let is_stalled = self.observe(&mut senders, Senders::run_all).1 != Turn::Drained;
        let was_lent = std::mem::replace(&mut senders.lent, is_stalled);
        drop(senders);
        if is_stalled && !was_lent {
            self.node.hand_over(self);
        }
    }

    /// Runs `f` on the send side, and lends the group if `f` leaves it stalled.
    ///
    /// # Safety
    ///
    /// As for [`Self::run_inline`].
    pub(super) unsafe fn control(self: &Arc<Self>, f: impl FnOnce(&mut Senders) -> Turn) {
        // SAFETY: the caller's promise.
        let mut senders = unsafe { self.claim() };
        let needs_thread = self.observe(&mut senders, f) != Turn::Drained;
        senders.lent |= needs_thread;
        drop(senders);
        if needs_thread {
            self.node.hand_over(self);
        }
    }

    /// What a doorbell does on the other schedules: makes sure that the device's thread sees it.
    #[inline(always)]
    pub(super) fn summon(self: &Arc<Self>) {
        // Pairs with the thread's fence before it sleeps: it sees the bell, or we see it leave.
        fence(SeqCst);
        if !self.watched.load(Relaxed) && !self.watched.swap(true, Relaxed) {
            self.node.hand_over(self);
        }
    }

    /// Runs the queues on the device's thread, if they are lent. Returns as [`Senders::run_all`].
    pub(super) fn run_lent(&self) -> (bool, Turn) {
        let Some(mut senders) = self.senders.borrow() else { return (false, Turn::Drained) };
        let (moved, turn) = self.observe(&mut senders, Senders::run_all);
        senders.lent = turn != Turn::Drained || self.node.config.schedule != Schedule::Inline;
        (moved, turn)
    }

    /// Runs `f`, and raises the event if it wrote a CQE that someone waits for.
    fn observe<R>(&self, senders: &mut Held<'_, Senders>, f: impl FnOnce(&mut Senders) -> R) -> R {
        let before = senders.cq.pi();
        let result = f(senders);
        if senders.cq.pi() != before {
            // Pairs with the driver's barrier after arming: it sees the CQE, or we see the arm.
            fence(SeqCst);
            if self.send_armed.load(Relaxed) {
                self.raise_for_completions();
            }
        }
        result
    }

    #[cold]
    fn raise_for_completions(&self) {
        if self.send_armed.swap(false, SeqCst) {
            self.send_raised.store(true, SeqCst);
            self.events.iter().for_each(raise);
        }
    }

    /// Raises the event if the owner of `inbox` waits for one.
    pub(super) fn raise_for_messages(&self, inbox: &Header) {
        if inbox.armed.load(SeqCst) != 0 {
            self.events.iter().for_each(raise);
        }
    }
}

/// The memory of a CQ: its entries, and a page with its record and its arm doorbell.
struct CqMemory {
    ring: Mapping,
    page: Mapping,
    first: Counter,
}

impl CqMemory {
    fn new(depth: Depth, first: Counter) -> Result<(Self, CqWriter)> {
        let ring = Mapping::anonymous(depth.get() as usize * BLOCK_BYTES)?;
        let len = 2 * ARM_DOORBELL_OFFSET;
        let page = Mapping::anonymous(offsets::CQ_RECORD + len)?.part(offsets::CQ_RECORD, len)?;
        let writer = CqWriter::new(ring.clone(), &page, depth, first)?;
        Ok((Self { ring, page, first }, writer))
    }

    /// `armed` is told what the arm doorbell asks for.
    fn into_parts(
        self,
        id: u32,
        starved: Hook,
        armed: Option<impl Fn(Arm) + Send + 'static>,
    ) -> Result<CqParts> {
        let register = Mapped::<AtomicU64>::new(&self.page, ARM_DOORBELL_OFFSET)?;
        let arm = armed.map(|armed| {
            ArmDoorbell::new(
                &self.page,
                Some(Box::new(move || armed(register.load(Relaxed).into()))),
            )
        });
        let record = Record::new(&self.page, 0, CQ_INDEX_MASK, starved)?;
        Ok(CqParts {
            id: Id::from_bits(id),
            ring: self.ring,
            first: self.first,
            record,
            arm: arm.transpose()?,
        })
    }
}

pub(super) fn create(node: &Arc<Node>, eid: Eid, spec: GroupSpec) -> Result<GroupParts> {
    let first = Counter(node.config.first_index);
    let (send, send_cq) = CqMemory::new(spec.send_depth, first)?;
    let (receive, receive_cq) = CqMemory::new(spec.receive_depth, first)?;
    let inline = node.config.schedule == Schedule::Inline;
    let shared = Arc::new(Shared {
        node: node.clone(),
        senders: Baton::new(Senders { cq: send_cq, first: None, others: Vec::new() }, !inline)
            .into(),
        receivers: Baton::new(Receivers::new(receive_cq), false).into(),
        events: spec.events.then(event_fd).transpose()?,
        watched: AtomicBool::new(false),
        is_clear: AtomicBool::new(false),
        send_armed: AtomicBool::new(false),
        send_raised: AtomicBool::new(false),
    });

    let group = shared.clone();
    // An owner that is waiting anyway retries sooner than the device's thread would.
    let retry = move || {
        if group.senders.is_lent() {
            // SAFETY: this is one of the group's hooks.
            unsafe { group.retry() };
        }
    };
    let group = shared.clone();
    let arm_send = move |_| {
        group.is_clear.store(false, Relaxed);
        group.send_armed.store(true, SeqCst);
    };
    let group = shared.clone();
    // SAFETY: this is one of the group's hooks.
    let deliver = move || unsafe { group.receive(|receivers| receivers.poll(&group.node)) };
    let group = shared.clone();
    // SAFETY: as above.
    let arm_receive = move |arm: Arm| unsafe {
        group.receive(|receivers| receivers.set_alarm(Some(arm.solicited_only())))
    };

    Ok(GroupParts {
        send: send.into_parts(
            0,
            node.opener.hook(retry).filter(|_| inline),
            spec.events.then_some(arm_send),
        )?,
        receive: receive.into_parts(
            1,
            node.opener.hook(deliver),
            spec.events.then_some(arm_receive),
        )?,
        control: Box::new(Control { shared, eid }),
    })
}

struct Control {
    shared: Arc<Shared>,
    eid: Eid,
}

impl Group for Control {
    fn create_jetty(&mut self, spec: JettySpec) -> Result<JettyParts> {
        super::jetty::create(&self.shared, self.eid, &spec)
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.shared.events.as_ref().map(AsFd::as_fd)
    }

    fn check(&mut self) -> Result<()> {
        self.shared.node.opener.check()
    }

    fn take_events(&mut self) -> Result<[bool; 2]> {
        // The driver calls this before it arms or sleeps, so a child's wait ends here.
        self.check()?;
        // Reading fails only when there is nothing to read.
        let count = self.shared.events.as_ref().and_then(|events| events.read().ok()).unwrap_or(0);
        let send = self.shared.send_raised.swap(false, SeqCst);
        Ok([send, count > u64::from(send)])
    }
}
