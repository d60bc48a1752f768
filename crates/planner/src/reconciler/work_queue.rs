//! Whose action is sent next.
//!
//! TApps take turns. Actions that take a pod out of service wait in one disruption queue instead, which takes a turn like a TApp
//! and gets few slots. So when the API server is the bottleneck, pods come back as fast as they go down.

use crate::action::{Action, RequestKey};
use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};
use tapp_state::{Key, Time};

/// How many pods a TApp takes out of service before it goes to the back of the disruption queue.
const DISRUPTIONS_PER_TICKET: u32 = 8;
/// A disruption that hangs, as behind one namespace's webhook, gives up its slot to the next after this long.
const DISRUPTION_SLOT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
struct TAppQueue {
    /// With `disruptions`, the rest of the latest plan.
    actions: VecDeque<Action>,
    disruptions: VecDeque<Action>,
    /// Its position in the disruption queue, which it keeps while it waits for a kubelet.
    ticket: u64,
    disruptions_left: u32,
    in_flight: usize,
    in_turn: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Turn {
    TApp(Key),
    DisruptionQueue,
}

#[derive(Clone, Debug)]
pub(super) struct WorkQueue {
    queues: HashMap<Key, TAppQueue>,
    turns: VecDeque<Turn>,
    /// By ticket, the TApps that have disruptions.
    disruption_queue: BTreeMap<u64, Key>,
    last_ticket: u64,
    in_flight: usize,
    /// Those in flight, oldest first, with the time until which each holds its slot.
    disruptions: Vec<(Key, RequestKey, Time)>,
    active: usize,
    max_in_flight: usize,
    max_active: usize,
}

impl WorkQueue {
    pub fn new(max_in_flight: usize, max_active: usize) -> WorkQueue {
        let (queues, turns, disruption_queue) = (HashMap::new(), [Turn::DisruptionQueue].into(), BTreeMap::new());
        WorkQueue {
            queues,
            turns,
            disruption_queue,
            last_ticket: 0,
            in_flight: 0,
            disruptions: Vec::new(),
            active: 0,
            max_in_flight,
            max_active,
        }
    }

    /// Replaces whatever was left of the TApp's last plan.
    pub fn replace_actions(&mut self, key: &Key, actions: Vec<Action>) {
        let queue = self.queues.entry(key.clone()).or_default();
        (queue.disruptions, queue.actions) = actions.into_iter().partition(Action::is_disruption);
        if !queue.actions.is_empty() && !std::mem::replace(&mut queue.in_turn, true) {
            self.turns.push_back(Turn::TApp(key.clone()));
        }
        self.enqueue_disruptions(key);
    }

    fn enqueue_disruptions(&mut self, key: &Key) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        self.disruption_queue.remove(&queue.ticket);
        if !queue.disruptions.is_empty() {
            if queue.disruptions_left == 0 {
                self.last_ticket += 1;
                (queue.ticket, queue.disruptions_left) = (self.last_ticket, DISRUPTIONS_PER_TICKET);
            }
            self.disruption_queue.insert(queue.ticket, key.clone());
        }
    }

    /// For a TApp that is gone. Its queue stays while it has requests in flight.
    pub fn forget(&mut self, key: &Key) {
        self.replace_actions(key, Vec::new());
        if self.queues.get(key).is_some_and(|queue| queue.in_flight == 0) {
            self.queues.remove(key);
            self.turns.retain(|turn| *turn != Turn::TApp(key.clone()));
        }
    }

    /// When the disruption queue moves again, if it waits for requests in flight.
    pub fn get_next_timer(&self) -> Option<Time> {
        let full = self.disruptions.len() >= self.max_in_flight.div_ceil(4);
        self.disruptions.first().map(|(.., until)| *until).filter(|_| full && !self.disruption_queue.is_empty())
    }

    /// The TApp whose action is next, if one can be sent. Its turn is moved to the front.
    pub fn peek(&mut self, now: Time) -> Option<Key> {
        self.disruptions.retain(|(.., until)| *until > now);
        // No TApp gets every slot, so one whose requests hang holds up no other.
        let share = self.max_in_flight - self.max_in_flight / 4;
        for _ in 0..self.turns.len() * usize::from(self.in_flight < self.max_in_flight) {
            let key = match self.turns.front()? {
                Turn::TApp(key) => Some(key),
                Turn::DisruptionQueue if self.get_next_timer().is_some() => None,
                Turn::DisruptionQueue => self
                    .disruption_queue
                    .values()
                    .find(|key| self.queues.get(key).is_some_and(|queue| queue.in_flight < share)),
            };
            match key.and_then(|key| Some((key, self.queues.get_mut(key)?))) {
                Some((_, queue)) if self.turns[0] != Turn::DisruptionQueue && queue.actions.is_empty() => {
                    queue.in_turn = false;
                    self.turns.pop_front();
                }
                Some((key, queue)) if queue.in_flight < share => {
                    return (queue.in_flight > 0 || self.active < self.max_active).then(|| key.clone());
                }
                _ => self.turns.rotate_left(1),
            }
        }
        None
    }

    pub fn pop(&mut self, now: Time) -> Option<(Key, Action)> {
        let key = self.peek(now)?;
        let (queue, is_disruption) = (self.queues.get_mut(&key)?, self.turns.front() == Some(&Turn::DisruptionQueue));
        let action = if is_disruption { queue.disruptions.pop_front() } else { queue.actions.pop_front() }?;
        self.active += usize::from(queue.in_flight == 0);
        queue.in_flight += 1;
        self.in_flight += 1;
        if is_disruption {
            queue.disruptions_left -= 1;
            self.disruptions.push((key.clone(), action.get_key(), now + DISRUPTION_SLOT_TIMEOUT));
            self.enqueue_disruptions(&key);
        }
        self.turns.rotate_left(1);
        Some((key, action))
    }

    pub fn record_completion(&mut self, key: &Key, action: &Action) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        queue.in_flight -= 1;
        self.in_flight -= 1;
        self.disruptions.retain(|(tapp, request_key, _)| tapp != key || *request_key != action.get_key());
        self.active -= usize::from(queue.in_flight == 0);
    }

    /// Whether the TApp has so much to send that a later plan keeps the API server just as busy.
    pub fn has_backlog(&self, key: &Key) -> bool {
        self.queues.get(key).is_some_and(|queue| queue.count_actions() + queue.in_flight >= self.max_in_flight / 2)
    }

    pub fn count_actions(&self) -> usize {
        self.queues.values().map(TAppQueue::count_actions).sum()
    }
}

impl TAppQueue {
    fn count_actions(&self) -> usize {
        self.actions.len() + self.disruptions.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tapp_state::{model::pod_index::PodIndex, patch::PodWrite};

    fn enqueue_reads(queue: &mut WorkQueue, name: &str, count: usize) -> Key {
        let key = Key::new("test", name);
        queue.replace_actions(&key, vec![Action::FetchNode("node".into()); count]);
        key
    }

    fn enqueue_disruptions(queue: &mut WorkQueue, name: &str, count: usize) {
        let pod = serde_json::from_str(r#"{"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#).unwrap();
        let disruption =
            Action::Write { index: PodIndex::for_leader(0), pod, write: PodWrite::CloseGate, target: None };
        queue.replace_actions(&Key::new("test", name), vec![disruption; count]);
    }

    fn pop_all(queue: &mut WorkQueue) -> String {
        pop_all_at(queue, Time(0))
    }

    fn pop_all_at(queue: &mut WorkQueue, now: Time) -> String {
        std::iter::from_fn(|| queue.pop(now)).map(|(key, _)| key.name.to_string()).collect()
    }

    #[test]
    fn large_tapp_leaves_slots_for_a_small_one() {
        let mut queue = WorkQueue::new(8, usize::MAX);
        enqueue_reads(&mut queue, "L", 100);
        assert_eq!(pop_all(&mut queue), "LLLLLL");
        enqueue_reads(&mut queue, "s", 5);
        assert_eq!(pop_all(&mut queue), "ss");
    }

    #[test]
    fn disruptions_get_a_quarter_of_the_slots_unless_they_hang() {
        let mut queue = WorkQueue::new(24, usize::MAX);
        ["a", "b", "c", "d", "e", "f", "g"].into_iter().for_each(|name| enqueue_disruptions(&mut queue, name, 1));
        assert_eq!(pop_all(&mut queue), "abcdef");
        assert_eq!(queue.get_next_timer(), Some(Time(500)));
        assert_eq!((pop_all_at(&mut queue, Time(499)), pop_all_at(&mut queue, Time(500))), ("".into(), "g".into()));
    }

    #[test]
    fn tapp_that_has_its_share_does_not_block_other_disruptions() {
        let mut queue = WorkQueue::new(4, usize::MAX);
        enqueue_disruptions(&mut queue, "L", 100);
        enqueue_disruptions(&mut queue, "s", 5);
        let sent: String = (0..9).map(|second| pop_all_at(&mut queue, Time(second * 1000))).collect();
        assert_eq!(sent, "LLLs");
    }

    #[test]
    fn tapps_take_turns_at_one_worker() {
        let mut queue = WorkQueue::new(8, 1);
        let (a, _) = (enqueue_reads(&mut queue, "a", 3), enqueue_reads(&mut queue, "b", 3));
        assert_eq!(pop_all(&mut queue), "a");
        queue.record_completion(&a, &Action::FetchNode("node".into()));
        assert_eq!(pop_all(&mut queue), "b");
    }

    #[test]
    fn disruption_queue_gets_one_turn_a_round() {
        let mut queue = WorkQueue::new(100, usize::MAX);
        ["A", "B", "C"].into_iter().for_each(|name| enqueue_disruptions(&mut queue, name, 1));
        ["x", "y"].into_iter().for_each(|name| _ = enqueue_reads(&mut queue, name, 3));
        assert_eq!(pop_all(&mut queue), "AxyBxyCxy");
    }

    #[test]
    fn rollout_keeps_its_position_for_eight_pods() {
        let mut queue = WorkQueue::new(100, usize::MAX);
        enqueue_disruptions(&mut queue, "a", 1);
        assert_eq!(pop_all(&mut queue), "a");
        enqueue_disruptions(&mut queue, "b", 2);
        // As after an edit.
        queue.replace_actions(&Key::new("test", "a"), Vec::new());
        enqueue_disruptions(&mut queue, "a", 9);
        assert_eq!(pop_all(&mut queue), "aaaaaaabbaa");
    }
}
