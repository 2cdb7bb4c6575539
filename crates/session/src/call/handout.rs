//! Gives the ranks that lack it the script of rank 0: a small one whole, and of a large one each its part.

use std::sync::Arc;

use partita_cluster::split;
use partita_compile::{CompiledScript, Request};
use partita_error::{Error, ErrorKind, Result};
use partita_plan::{CommonPart, OwnPart};
use partita_runtime::RunError;
use serde::{Deserialize, Serialize};

use super::Call;
use super::lockstep::{Lockstep, Stop};
use crate::planned::Planned;
use crate::planning::Basis;

/// A script with fewer instructions costs little to send and check, and its report then needs no planning.
const MOST_WHOLE: usize = 2000;

/// What all ranks are sent.
#[derive(Serialize, Deserialize)]
enum Handout {
    Whole(CompiledScript),
    /// Each rank's own part follows.
    Parts {
        common: CommonPart,
        main_stage: usize,
        basis: Basis,
    },
}

impl Call<'_> {
    pub(super) fn share_script(
        &self,
        Lockstep { group, watch, .. }: Lockstep,
        request: &Request,
    ) -> Result<Arc<Planned>, Stop> {
        let (function, communicator) = (self.function, &group.communicator);
        let rank = communicator.rank();
        let own = if rank == 0 {
            function.planned_for(request).map(Some)
        } else {
            Ok(function.held(request))
        };
        let own = own.and_then(|own| Ok((own.as_deref().map(Planned::id).transpose()?, own)));
        let (own, id) = split(own, |(id, _)| *id);
        let ids = group.compare(id, watch).map_err(Stop::Agreed)?;
        let own = own.and_then(|(id, own)| own.filter(|_| id == *ids.first()));
        if ids.dissenter(|id| id).is_none() {
            return Ok(own.expect("rank 0 has a script"));
        }
        // Its id came from the same values, so this cannot fail on rank 0 alone.
        let dealt = own.as_deref().filter(|_| rank == 0).and_then(|own| self.deal(own).ok());
        let (handout, parts) = dealt.unwrap_or_default();
        let lost = |error: partita_comm::Error| Stop::Agreed(error.into());
        let handout = communicator.broadcast(0, handout, watch).map_err(lost)?;
        // Every rank must take the next step, even one that cannot read the rest.
        let has_parts = handout.last() == Some(&1);
        let part = has_parts.then(|| communicator.scatter(0, &parts, watch));
        let part = part.transpose().map_err(lost)?.unwrap_or_default();
        let read = || {
            let read = || read(request.clone(), [&handout, &part], rank, *ids.first());
            Ok(function.adopt(RunError::catch(read)??))
        };
        own.map_or_else(read, Ok).map_err(Stop::Own)
    }

    /// The bytes for all, of which the last says whether there are more, and those for each rank.
    fn deal(&self, planned: &Planned) -> Result<(Vec<u8>, Vec<Vec<u8>>)> {
        let Planned { checked, main_stage, .. } = planned;
        let programs = checked.plans().iter().flat_map(|it| &it.plan().programs);
        let is_large = programs.map(|it| it.instructions.len()).sum::<usize>() > MOST_WHOLE;
        // The user's functions may not answer twice alike.
        let is_repeatable = !self.function.options.for_compiler(None).calls_back();
        let Some(basis) = planned.basis.filter(|_| is_large && is_repeatable) else {
            let whole = Handout::Whole(planned.compiled().clone());
            return Ok((postcard::to_stdvec(&(whole, false))?, Vec::new()));
        };
        let common =
            Handout::Parts { common: checked.common_part(), main_stage: *main_stage, basis };
        let parts = (0..checked.ranks()).map(|rank| postcard::to_stdvec(&checked.own_part(rank)));
        Ok((postcard::to_stdvec(&(common, true))?, parts.collect::<Result<_, _>>()?))
    }
}

/// Reading a script checks it.
fn read(
    request: Request,
    [handout, part]: [&[u8]; 2],
    rank: usize,
    id: Option<u128>,
) -> Result<Planned> {
    match postcard::from_bytes(handout)? {
        Handout::Whole(compiled) => Planned::new(request, compiled, id),
        Handout::Parts { common, main_stage, basis } => {
            let checked = common.join(postcard::from_bytes::<OwnPart>(part)?, rank);
            let checked = checked.map_err(|it| Error::new(ErrorKind::Format, it.to_string()))?;
            let mut planned = Planned::of_part(request, (checked.into(), main_stage), id)?;
            planned.basis = Some(basis);
            Ok(planned)
        }
    }
}
