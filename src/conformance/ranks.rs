//! Keeping ranks in step, also when one of them leaves a case early.
//!
//! Within a case every exchange has one length, and says whether its rank is still in the case. A
//! rank that has left goes on exchanging until all have, so none waits for one that will not come.

use std::cell::RefCell;
use std::num::NonZeroU8;

use zerocopy::IntoBytes;

use super::Outcome;
use super::stop::{Step, Stop};
use crate::job::{Job, JobError};
use crate::provider::{DeviceInfo, QueueAddress};
use crate::sqe::Limits;

/// A queue's address or a segment's descriptor.
pub(super) type Record = [u8; QueueAddress::LEN];

pub(super) struct Ranks<'a> {
    job: RefCell<&'a mut Job>,
    /// This rank's device, cut down to what every rank's can do.
    pub(super) common: DeviceInfo,
}

/// How a rank's case ended. The latest of these that any rank reports is the outcome.
#[derive(Clone, Copy, strum::FromRepr)]
#[repr(u8)]
enum Ending {
    Abandoned,
    Passed,
    Observed,
    NotApplicable,
    Failed,
}

impl<'a> Ranks<'a> {
    pub(super) fn new(job: &'a mut Job, info: &DeviceInfo) -> Result<Self, JobError> {
        let limits = info.limits;
        let mut least = |mine: u64| -> Result<u64, JobError> {
            let all = job.all_gather(mine.as_bytes())?;
            Ok(all.as_chunks().0.iter().copied().map(u64::from_ne_bytes).fold(mine, u64::min))
        };
        let count = |least| NonZeroU8::new(least as u8).unwrap_or(NonZeroU8::MIN);
        let common = DeviceInfo {
            limits: Limits {
                max_transfer: least(limits.max_transfer)?,
                max_message: least(limits.max_message)?,
                max_inline: least(limits.max_inline.into())? as u8,
                max_sges: count(least(limits.max_sges.get().into())?),
                reduce: least(limits.reduce.into())? != 0,
                cas: least(limits.cas.into())? != 0,
                cas16: least(limits.cas16.into())? != 0,
                faa: least(limits.faa.into())? != 0,
                atomic_add: least(limits.atomic_add.into())? != 0,
            },
            max_send_depth: least(info.max_send_depth.into())? as u32,
            max_receive_depth: least(info.max_receive_depth.into())? as u32,
            max_cq_depth: least(info.max_cq_depth.into())? as u32,
            max_receive_sges: count(least(info.max_receive_sges.get().into())?),
            ..info.clone()
        };
        Ok(Self { job: RefCell::new(job), common })
    }

    /// Waits for every rank, and returns the records of the previous one and the next.
    pub(super) fn trade(&self, mine: Record) -> Step<[Record; 2]> {
        let all: Option<Vec<_>> = self.exchange(Some(mine))?.into_iter().collect();
        let (all, me) = (all.ok_or(Stop::Abandoned)?, self.job.borrow().rank());
        Ok([all.len() - 1, 1].map(|ahead| all[(me + ahead) % all.len()]))
    }

    /// Each rank's record, or `None` for one that has left the case.
    fn exchange(&self, mine: Option<Record>) -> Result<Vec<Option<Record>>, JobError> {
        let mine = [&mine.unwrap_or([0; _])[..], &[mine.is_some().into()]].concat();
        let all = self.job.borrow_mut().all_gather(&mine)?;
        let record = |bytes: &[u8]| bytes.first_chunk().copied().filter(|_| bytes.ends_with(&[1]));
        Ok(all.chunks(mine.len()).map(record).collect())
    }

    /// Waits for every rank to leave the case, and returns its outcome for all of them.
    pub(super) fn conclude(&self, mine: Step<Outcome>) -> Result<Outcome, JobError> {
        let (ending, text) = match mine {
            Ok(Outcome::Passed) => (Ending::Passed, String::new()),
            Ok(Outcome::Observed(text)) => (Ending::Observed, text),
            Ok(Outcome::NotApplicable(text)) | Err(Stop::NotApplicable(text)) => {
                (Ending::NotApplicable, text)
            }
            Ok(Outcome::Failed(text)) | Err(Stop::Failed(text)) => (Ending::Failed, text),
            Err(Stop::Abandoned) => (Ending::Abandoned, String::new()),
            Err(Stop::Job(error)) => return Err(error),
        };
        while self.exchange(None)?.iter().any(Option::is_some) {}

        let endings = self.job.borrow_mut().all_gather(&[ending as u8])?;
        let worst = endings.iter().copied().max().unwrap_or_default();
        let texts = self.gather_texts(text)?;
        let text = if texts.iter().all(|text| *text == texts[0]) {
            texts[0].clone()
        } else {
            let told = texts.iter().enumerate().filter(|&(rank, _)| endings[rank] == worst);
            told.map(|(rank, text)| format!("rank {rank}: {text}")).collect::<Vec<_>>().join(" | ")
        };
        Ok(match Ending::from_repr(worst) {
            Some(Ending::Passed) if endings.iter().all(|&other| other == worst) => Outcome::Passed,
            Some(Ending::Observed) => Outcome::Observed(text),
            Some(Ending::NotApplicable) => Outcome::NotApplicable(text),
            Some(Ending::Failed) => Outcome::Failed(text),
            _ => Outcome::Failed("the ranks fell out of step; run one suite on all".into()),
        })
    }

    fn gather_texts(&self, mine: String) -> Result<Vec<String>, JobError> {
        let mut job = self.job.borrow_mut();
        let lengths = job.all_gather(mine.len().as_bytes())?;
        let lengths = lengths.as_chunks().0.iter().copied().map(usize::from_ne_bytes);
        let mut padded = mine.into_bytes();
        padded.resize(lengths.clone().fold(1, usize::max), 0);
        let all = job.all_gather(&padded)?;
        let texts = all.chunks(padded.len()).zip(lengths);
        Ok(texts.map(|(text, len)| String::from_utf8_lossy(&text[..len]).into()).collect())
    }
}
