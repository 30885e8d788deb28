//! The routes.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::leader::Role;
use super::{Shared, webhook};

const LAST_ANSWERS: Duration = Duration::from_secs(1);

pub struct Server {
    closing: CancellationToken,
    task: JoinHandle<std::io::Result<()>>,
}

/// In a task of its own, so that a busy pass delays no answer.
pub fn start(listener: TcpListener, shared: Arc<Shared>, receiver: Option<webhook::Receiver>) -> Server {
    let mut routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if let Some(receiver) = receiver.map(Arc::new) {
        let receive =
            async move |State(shared): State<Arc<Shared>>, request: Request| receiver.receive(&shared, request).await;
        routes = routes.route(webhook::PATH, post(receive));
    }
    let closing = CancellationToken::new();
    let server =
        axum::serve(listener, routes.with_state(shared)).with_graceful_shutdown(closing.clone().cancelled_owned());
    Server { closing, task: tokio::spawn(server.into_future()) }
}

impl Server {
    pub async fn stop(self) {
        self.closing.cancel();
        let _ = tokio::time::timeout(LAST_ANSWERS, self.task).await;
    }
}

/// A standby is ready: it passes webhooks on, and a rolling update would otherwise wait for it for ever.
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    match *shared.role.borrow() {
        _ if shared.draining.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        Role::Unknown => (StatusCode::SERVICE_UNAVAILABLE, "the Lease cannot be reached; the log says why\n"),
        Role::Standby(_) => (StatusCode::OK, "standby\n"),
        Role::Leader => (StatusCode::OK, "leader\n"),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let is_leader = *shared.role.borrow() == Role::Leader;
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, format)], shared.metrics.text(is_leader, Timestamp::now()))
}
