//! A segment: one permission entry, and its pages pinned on each open port.

use std::sync::Arc;

use zerocopy::IntoBytes;

use super::commands::{
    AllocTokenId, FreeTokenId, Handle, RegisterSegment, UnregisterSegment, zeroed,
};
use super::context::{Context, Undo};
use super::host::{Descriptor, Lease};
use super::invalidation::Scope;
use super::ummu::{Permission, Terms};
use crate::error::Result;
use crate::provider::Rights;
use crate::sqe::{Id, Token};

/// The token id comes from us, and the kernel is not to make one.
const FLAG_HAS_TOKEN_ID: u32 = 1 << 13;

/// A segment on one port. Fields are in the order in which they are torn down.
pub(super) struct Pin {
    unregister: Option<Undo>,
    free_token_id: Undo,
    token_id_handle: Handle,
}

pub(super) struct Exposure {
    pub(super) id: Id,
    terms: Terms,
    pub(super) pins: Vec<Pin>,
    permission: Permission,
    /// Whether peers' access has been withdrawn ahead of the release.
    is_invalidated: bool,
    is_released: bool,
}

impl Exposure {
    pub(super) fn new<'a>(
        ummu: &Arc<Lease<Descriptor>>,
        ports: impl Iterator<Item = &'a Arc<Context>> + Clone,
        terms: Terms,
    ) -> Result<Self> {
        let (id, permission) = Permission::allocate(ummu)?;
        let pins = ports.clone().map(|port| Pin::claim(port, id)).collect::<Result<_>>()?;
        let mut this =
            Self { id, terms, pins, permission, is_invalidated: false, is_released: false };
        this.permission.grant(&terms)?;
        this.pins
            .iter_mut()
            .zip(ports)
            .try_for_each(|(pin, port)| pin.register(port, id, &terms))?;
        Ok(this)
    }

    /// Registers the segment on a port that was opened after it.
    pub(super) fn pin(&self, port: &Arc<Context>) -> Result<Pin> {
        let mut pin = Pin::claim(port, self.id)?;
        pin.register(port, self.id, &self.terms)?;
        Ok(pin)
    }

    /// Withdraws peers' access if `token` gives it. Returns whether it did.
    pub(super) fn invalidate(&mut self, token: Token) -> Result<bool> {
        let grant = self.terms.grant;
        let opens = grant.rights != Rights::Local && grant.token.is_none_or(|own| own == token);
        if !opens || self.is_invalidated {
            return Ok(false);
        }
        self.permission.revoke(Scope::All)?;
        self.is_invalidated = true;
        Ok(true)
    }

    /// Takes every step whatever fails, so that no grant is left. It fails only if the device may
    /// still reach the memory, which must then be leaked.
    pub(super) fn release(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_released, true) {
            return Ok(());
        }
        let mut steps: Vec<_> =
            self.pins.iter_mut().flat_map(|pin| &mut pin.unregister).map(Undo::run).collect();
        steps.push(self.permission.revoke(Scope::around(self.terms.addr, self.terms.len)));
        steps.extend(self.pins.iter_mut().map(|pin| pin.free_token_id.run()));
        steps.push(self.permission.free());
        match steps.into_iter().collect() {
            Err(error) if !self.permission.is_in_force() => {
                let id = self.id;
                tracing::error!(%id, %error, "a segment's id may stay taken until its device is closed");
                Ok(())
            }
            outcome => outcome,
        }
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        if !self.permission.is_inherited()
            && let Err(error) = self.release()
        {
            tracing::error!(id = %self.id, %error, "cannot release a segment");
        }
    }
}

/// The kernel's form of a segment's id.
fn token_id(id: Id) -> u32 {
    id.get() << 8
}

impl Pin {
    fn claim(port: &Arc<Context>, id: Id) -> Result<Self> {
        let token_id = token_id(id);
        let claimed =
            port.channel.call_with(zeroed::<AllocTokenId>(), token_id.as_bytes(), &mut []);
        let handle = claimed?.handle;
        let free_token_id = port.undo(FreeTokenId { handle, token_id, ..zeroed() });
        Ok(Self { unregister: None, free_token_id, token_id_handle: handle })
    }

    fn register(&mut self, port: &Arc<Context>, id: Id, terms: &Terms) -> Result<()> {
        let access = match terms.grant.rights {
            Rights::Local => 0b0001,
            Rights::Read => 0b0010,
            Rights::ReadWrite => 0b0110,
            Rights::All => 0b1110,
        };
        let registered = port.channel.call(RegisterSegment {
            va: terms.addr,
            len: terms.len,
            token_id: token_id(id),
            token_id_handle: self.token_id_handle,
            token: terms.grant.token.unwrap_or_default().0,
            flag: FLAG_HAS_TOKEN_ID | access << 5 | u32::from(terms.grant.token.is_some()),
            ..zeroed()
        })?;
        self.unregister = Some(port.undo(UnregisterSegment { handle: registered.handle }));
        Ok(())
    }
}
