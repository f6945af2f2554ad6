//! Who holds a server's places, and for how long others can be kept waiting.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use link::control::Stopper;
use model::error::{Reason, failed};
use model::units::format_duration;

/// Long enough for the last client's session to be cleared away.
const HANDOVER: Duration = Duration::from_millis(200);
/// A case as long as the limit needs time to set up and drain.
const ALLOWANCE: Duration = Duration::from_secs(1);

pub struct Clients {
    most: usize,
    /// After this, a session ends as soon as another client wants its place.
    longest_hold: Duration,
    places: Mutex<Places>,
    one_has_left: Condvar,
}

#[derive(Default)]
struct Places {
    /// The oldest first.
    holders: Vec<Holder>,
    /// Clients that have ended another's session, and so come before those that call later.
    promised: usize,
    admitted: u64,
}

struct Holder {
    number: u64,
    name: String,
    /// When it must give way, by both clocks. `None` if it never must.
    until: Option<(Instant, SystemTime)>,
    /// Taken when it is told to end.
    stopper: Option<Stopper>,
}

/// A client's place, which it keeps until this is dropped.
pub struct Admission<'a> {
    clients: &'a Clients,
    number: u64,
}

impl Holder {
    fn in_words(&self) -> String {
        match self.until {
            Some((_, time)) => {
                format!("{}, until {} at the latest", self.name, humantime::format_rfc3339_seconds(time))
            }
            None => self.name.clone(),
        }
    }
}

impl Clients {
    pub fn new(most: usize, longest_hold: Duration) -> Self {
        Self { most, longest_hold, places: Mutex::default(), one_has_left: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Places> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, time: Duration, is_full: impl Fn(&Places) -> bool) -> MutexGuard<'_, Places> {
        let waited = self.one_has_left.wait_timeout_while(self.lock(), time, |places| is_full(places));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// The client can wait for `patience`. The error says who holds the server.
    pub fn admit(&self, name: String, patience: Duration) -> Result<Admission<'_>, Option<String>> {
        let is_full = |places: &Places| places.holders.len() + places.promised >= self.most;
        let mut places = self.wait_while(HANDOVER.min(patience / 2), is_full);
        let mut has_place = !is_full(&places);
        let is_overdue = |holder: &&mut Holder| holder.until.is_some_and(|(until, _)| Instant::now() >= until);
        if !has_place
            && let Some(stopper) = places.holders.iter_mut().filter(is_overdue).find_map(|it| it.stopper.take())
        {
            places.promised += 1;
            drop(places);
            let cause = failed!(
                "{name} is waiting, and this session has had the server for its limit of {}; restart it with a higher \
                 --max-time or more --clients, or use --ssh",
                format_duration(self.longest_hold)
            );
            stopper.stop(cause.about("--max-time").because(Reason::ServerInUse));
            places = self.wait_while(patience / 2, |places| places.holders.len() >= self.most);
            places.promised -= 1;
            has_place = places.holders.len() < self.most;
        }
        if !has_place {
            return Err(places.holders.first().map(Holder::in_words));
        }
        places.admitted += 1;
        let (number, hold) = (places.admitted, self.longest_hold.saturating_add(ALLOWANCE));
        let until = Instant::now().checked_add(hold).zip(SystemTime::now().checked_add(hold));
        places.holders.push(Holder { number, name, until, stopper: None });
        Ok(Admission { clients: self, number })
    }

    /// Keeps all others out meanwhile. `None` while there is a client.
    pub fn while_idle<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        let places = self.lock();
        places.holders.is_empty().then(action)
    }
}

impl Admission<'_> {
    pub fn end_it_with(&self, stopper: Stopper) {
        if let Some(holder) = self.clients.lock().holders.iter_mut().find(|holder| holder.number == self.number) {
            holder.stopper = Some(stopper);
        }
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.clients.lock().holders.retain(|holder| holder.number != self.number);
        self.clients.one_has_left.notify_all();
    }
}
