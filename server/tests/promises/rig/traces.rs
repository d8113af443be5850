//! A trace collector that is dead, which must break no promise.

use std::sync::LazyLock;

use tokio::net::TcpSocket;

/// It is bound and never listens, so its port is this test's and refuses every connection.
static SOCKET: LazyLock<TcpSocket> = LazyLock::new(|| {
    let socket = TcpSocket::new_v4().expect("a socket can be made");
    socket
        .bind(([127, 0, 0, 1], 0).into())
        .expect("loopback has a free port");
    socket
});

pub(super) fn dead_collector() -> std::io::Result<String> {
    Ok(format!("http://{}", SOCKET.local_addr()?))
}
