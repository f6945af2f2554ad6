//! Giving this monitor's card to the peers that it admits.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use link::control::PendingClient;
use link::monitor::{MonitorCard, answer_greeting};
use model::error::{Error, Result};
use socket2::Socket;

use super::{MonitorConfig, News, spawn};
use crate::lobby::Door;

/// A caller that is refused tries again every few seconds, and is named once while it is among so many.
const REMEMBERED_REFUSALS: usize = 256;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);

pub fn start(
    listener: Socket,
    config: &MonitorConfig,
    card: Arc<Mutex<Arc<MonitorCard>>>,
    news: SyncSender<News>,
) -> Result<()> {
    let MonitorConfig { allowed, token, .. } = config.clone();
    let _ = listener.set_read_timeout(None);
    let receive = move || {
        let told = Mutex::new(VecDeque::new());
        let on_dropped = |from: Option<IpAddr>, error: &Error| {
            let note = format!("{}: dropped: {error}", from.map_or("a caller".into(), |ip| ip.to_string()));
            let mut told = told.lock().unwrap_or_else(PoisonError::into_inner);
            if !told.contains(&note) && news.try_send(News::Note(note.clone())).is_ok() {
                told.push_front(note);
                told.truncate(REMEMBERED_REFUSALS);
            }
        };
        Door { allowed: &allowed, clients: 0, on_dropped: &on_dropped }.keep(
            &listener,
            || None,
            |socket, ticket| {
                let from = socket.peer_ip();
                match PendingClient::receive(socket, token.as_ref(), LONGEST_TIMEOUT, PendingClient::TIMEOUT) {
                    Ok(client) => {
                        drop(ticket);
                        let card = card.lock().unwrap_or_else(PoisonError::into_inner).clone();
                        // The caller says what went wrong, and tries again.
                        let _ = answer_greeting(client, &card);
                    }
                    Err(error) => on_dropped(from, &error),
                }
            },
        )
    };
    spawn("reception", receive).map(drop)
}
