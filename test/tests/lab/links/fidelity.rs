//! The lab's link itself, in front of an echo server. Times are checked from below, since load can only lengthen them.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use quorate_lab::{Link, LinkShape, Traffic};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// An absence cannot be waited for. An echo takes well under a millisecond.
const SILENCE: Duration = Duration::from_millis(300);

async fn link_to_echo(shape: LinkShape) -> Result<Link> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let link = Link::to(listener.local_addr()?)?;
    link.set_shape(shape);
    tokio::spawn(async move {
        loop {
            let (mut from, mut to) = listener.accept().await.unwrap().0.into_split();
            tokio::spawn(async move { copy(&mut from, &mut to).await });
        }
    });
    Ok(link)
}

/// How long it takes to get so many bytes back.
async fn echo(stream: &mut TcpStream, length: usize) -> Result<Duration> {
    let (sent, mut received): (Vec<u8>, _) = ((0..251).cycle().take(length).collect(), vec![0; length]);
    let (started, (mut from, mut to)) = (Instant::now(), stream.split());
    tokio::try_join!(to.write_all(&sent), from.read_exact(&mut received))?;
    assert!(sent == received);
    Ok(started.elapsed())
}

#[tokio::test]
async fn connecting_and_slow_start_cost_round_trips() -> Result<()> {
    let shape = LinkShape::new(200, 0);
    let (link, started) = (link_to_echo(shape).await?, Instant::now());
    let mut stream = TcpStream::connect(link.entrance()).await?;
    echo(&mut stream, 1).await?;
    assert!(started.elapsed() >= shape.round_trip * 2);
    assert!(echo(&mut stream, 1).await? >= shape.round_trip);
    // Windows of about 15, 30 and 60 kB.
    assert!(echo(&mut stream, 100_000).await? >= shape.round_trip * 3);
    assert_eq!(link.traffic(), Traffic { connections: 1, bytes_to_server: 100_002, bytes_to_client: 100_002 });
    Ok(())
}

#[tokio::test]
async fn connections_share_the_bandwidth_and_a_bounded_queue() -> Result<()> {
    let (link, started) = (link_to_echo(LinkShape::new(0, 2000)).await?, Instant::now());
    let connect = || TcpStream::connect(link.entrance());
    let bulk = try_join_all((0..4).map(|_| async { echo(&mut connect().await?, 250_000).await }));
    // A small exchange waits behind what the queue holds, and not behind all that the others have to send.
    let small = async {
        let mut stream = connect().await?;
        while link.traffic().bytes_to_client < 100_000 {
            echo(&mut stream, 1).await?;
        }
        let took = echo(&mut stream, 1).await?;
        Ok((took, link.traffic().bytes_to_client))
    };
    let (_, (took, delivered)) = tokio::try_join!(bulk, small)?;
    assert!(started.elapsed() >= Duration::from_secs(4), "1 MB at 2 Mbit/s");
    assert!(took >= Duration::from_millis(50) && delivered < 800_000, "{took:?}, after {delivered} bytes");
    Ok(())
}

#[tokio::test]
async fn a_cut_delays_bytes_and_a_forgotten_connection_stays_dead() -> Result<()> {
    let link = link_to_echo(LinkShape::default()).await?;
    let mut old = TcpStream::connect(link.entrance()).await?;
    echo(&mut old, 1).await?;

    link.set_cut(true);
    old.write_u8(7).await?;
    assert!(timeout(SILENCE, old.read_u8()).await.is_err());
    link.set_cut(false);
    assert_eq!(old.read_u8().await?, 7);

    link.forget_connections();
    old.write_u8(8).await?;
    echo(&mut TcpStream::connect(link.entrance()).await?, 1).await?;
    assert!(timeout(SILENCE, old.read_u8()).await.is_err(), "neither an answer nor a close");
    Ok(())
}
