//! Answers what depends only on the earliest or the latest rows, by reading from an end of the window until no
//! further row can matter. [`Goal`] lists what can be found that way.
//!
//! Each *member* (a device with its joined static rows) is first read forwards, and then [`backwards`] through the
//! stored groups that the forward scan left. Stored groups may overlap in time, and none is taken twice.

mod backwards;

use weir_cdm::time::Time;

use super::Scan;
use super::group_view::GroupView;
use super::items::{Input, inputs};
use super::members::Member;
use super::selector::Selector;
use crate::aggregate::Existence;
use crate::error::Result;
use crate::expr::all_hold;
use crate::plan::{Goal, Plan, Shortcuts, Side};
use crate::value::Value;

/// A search in one direction.
struct Search<'a> {
    plan: &'a Plan,
    side: &'a Side,
    targets: Vec<Target>,
    /// What the stored groups that are read are fed to, unless the query is a listing.
    inputs: Vec<Input>,
}

struct Target {
    goal: Goal,
    /// The slots of the measures without which a row cannot matter to the goal.
    required: Vec<usize>,
}

/// A goal to which the rows of one member may matter.
struct MemberGoal {
    goal: Goal,
    /// The ids of the member's series without which a row cannot matter to the goal.
    required: Vec<i64>,
}

/// How much further a search has to go for one goal.
#[derive(Clone, Copy)]
enum Horizon {
    /// Any row may matter.
    Open,
    /// The rows at this time may matter, but none beyond it.
    At(Time),
    /// No further row matters.
    Reached,
}

impl Horizon {
    /// Returns the farthest time that may matter, given the time that stands for no limit.
    fn farthest(self, open: Time) -> Option<Time> {
        match self {
            Self::Open => Some(open),
            Self::At(time) => Some(time),
            Self::Reached => None,
        }
    }
}

impl Target {
    fn new(plan: &Plan, side: &Side, goal: Goal) -> Self {
        let argument = goal.aggregate().map(|index| &plan.aggregates[index].argument);
        let mut slots = vec![Value::ANY; plan.slots.len()];
        let mut required = side.measures.clone();
        required.retain(|measure| {
            slots[*measure] = Value::NULL;
            let is_required = !all_hold(&side.row_filter, &slots).yes
                || argument.is_some_and(|argument| argument.eval(&slots).is_null());
            slots[*measure] = Value::ANY;
            is_required
        });
        Self { goal, required }
    }
}

impl<'a> Search<'a> {
    /// Returns a search that goes on until `goals` are met, and that feeds the aggregates of the goals in `fed`.
    fn new(plan: &'a Plan, side: &'a Side, goals: &[Goal], fed: &[Goal]) -> Self {
        let targets = goals.iter().map(|goal| Target::new(plan, side, *goal)).collect();
        Self { plan, side, targets, inputs: inputs(plan, fed.iter().filter_map(|goal| goal.aggregate())) }
    }

    /// Returns the goals for which the member has all the required series.
    fn goals_of(&self, member: &Member) -> Vec<MemberGoal> {
        let of_member = |Target { goal, required }: &Target| {
            let series = required.iter().map(|slot| member.series(&self.plan.slots[*slot]));
            Some(MemberGoal { goal: *goal, required: series.collect::<Option<_>>()? })
        };
        self.targets.iter().filter_map(of_member).collect()
    }
}

impl Scan<'_> {
    /// Reads as much of each member as the goals need.
    pub(super) fn search(&mut self, side: &Side, members: &[Member], shortcuts: &Shortcuts) -> Result<()> {
        let plan = self.context.plan;
        let Shortcuts { earliest, latest, .. } = shortcuts;
        let forwards = Search::new(plan, side, earliest, &[&earliest[..], latest].concat());
        let unread_from: Vec<_> =
            members.iter().map(|member| self.read_forwards(&forwards, member)).collect::<Result<_>>()?;
        self.read_backwards(&Search::new(plan, side, latest, latest), members, &unread_from)
    }

    /// Reads a member from the start of the window. Returns a time such that it has taken exactly the stored groups
    /// that start before it.
    fn read_forwards(&mut self, search: &Search<'_>, member: &Member) -> Result<Time> {
        let context = self.context;
        let side = search.side;
        let goals = search.goals_of(member);
        context.meter.step()?;
        member.load(side, &mut self.slots);
        let mut selector = Selector::new(context, side);
        let mut has_row = false;
        let last_needed = |scan: &mut Self, selector: &mut Selector<'_>, has_row: bool| {
            let horizons = goals.iter().map(|own| scan.horizon(own.goal, selector, has_row));
            horizons.filter_map(|horizon| horizon.farthest(Time::MAX)).max()
        };
        let Some(last) = last_needed(self, &mut selector, has_row) else { return Ok(Time::MIN) };
        let mut unread_from = side.window.end.min(last.saturating_add(1));
        let mut previous_start = None;
        context.visit_groups(side, member, side.window.start..unread_from, |view| {
            let start = view.group.period.start;
            let is_new_start = previous_start.replace(start) != Some(start);
            if is_new_start && last_needed(self, &mut selector, has_row).is_none_or(|last| last < start) {
                unread_from = start;
                return Ok(false);
            }
            has_row |= self.take(search, member, view, &mut selector)?;
            Ok(true)
        })?;
        Ok(unread_from)
    }

    /// Returns how far the member that is in the slots has to be read for a goal. `has_row` tells whether one of
    /// its rows has certainly been selected.
    fn horizon(&mut self, goal: Goal, selector: &mut Selector<'_>, has_row: bool) -> Horizon {
        let mut group = || selector.known_group(&self.slots, &self.keys);
        let reached_if = |reached| if reached { Horizon::Reached } else { Horizon::Open };
        match goal {
            Goal::Extreme(aggregate) => group()
                .and_then(|group| self.accumulators.horizon(group, aggregate))
                .map_or(Horizon::Open, Horizon::At),
            Goal::AnyRow(_) => reached_if(has_row),
            Goal::Group => reached_if(
                group().is_some_and(|group| self.accumulators.existence(group) == Existence::Certain),
            ),
            Goal::Limit => self.rows.sink.horizon(&self.slots).map_or(Horizon::Open, Horizon::At),
        }
    }

    /// Aggregates or lists a stored group. Returns whether it has certainly given a row to an aggregate.
    fn take(
        &mut self,
        search: &Search<'_>,
        member: &Member,
        view: &GroupView<'_>,
        selector: &mut Selector<'_>,
    ) -> Result<bool> {
        if search.plan.grouped {
            return self.fold_view(search.side, view, selector, &search.inputs);
        }
        self.list_view(search.side, member, view, selector)?;
        Ok(false)
    }
}
