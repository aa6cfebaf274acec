//! Port-forward over SPDY/3.1, as kubectl and Go controllers speak it. Like a real kubelet, it has no flow control.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinSet;

use super::{Node, Wire, connect, report, switch_to};

pub(super) const UPGRADE: &str = "SPDY/3.1";

// A frame starts with one of these, or with the number of the stream whose data it carries.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const RST_STREAM: u32 = 0x8003_0003;
const PING: u32 = 0x8003_0006;
const FIN: u32 = 1 << 24;

// The protocol's dictionary for compressing headers: these words, each after its length, and then the tail.
const WORDS: &str = "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,\
    accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,content-language,\
    content-length,content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,\
    if-match,if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,\
    proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,\
    user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,\
    keep-alive,origin";
const TAIL: &str = "100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505\
    203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden\
    404 Not Found500 Internal Server Error501 Not Implemented503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug \
    Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,\
    application/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdch\
    charset=utf-8charset=iso-8859-1,utf-,*,enq=0.";

struct Frame {
    head: u32,
    flags: u32,
    body: Vec<u8>,
}

pub(super) async fn serve(node: &Arc<Node>, mut wire: Wire) -> Result<()> {
    switch_to(&mut wire, UPGRADE, "X-Stream-Protocol-Version: portforward.k8s.io").await?;
    let ((from_client, mut to_client), (replies, mut queued)) = (tokio::io::split(wire), channel::<Frame>(16));
    let sending = async {
        while let Some(Frame { head, flags, body }) = queued.recv().await {
            let length = flags | u32::try_from(body.len())?;
            to_client.write_all(&[&head.to_be_bytes(), &length.to_be_bytes(), &body[..]].concat()).await?;
            to_client.flush().await?;
        }
        Ok(())
    };
    tokio::select! {
        result = receive(node, from_client, replies) => result,
        result = sending => result,
    }
}

/// Each forwarded connection is a pair of streams with one request ID: first one for errors, then one for data.
async fn receive(node: &Arc<Node>, mut wire: impl AsyncRead + Unpin, replies: Sender<Frame>) -> Result<()> {
    let (mut inflate, mut deflate) = (Decompress::new(true), Compress::new(Compression::none(), true));
    let (mut error_streams, mut data_streams, mut forwards) = (BTreeMap::new(), BTreeMap::new(), JoinSet::new());
    while let Ok(head) = wire.read_u32().await {
        let flags_and_length = wire.read_u32().await?;
        let mut body = vec![0; (flags_and_length % FIN) as usize];
        wire.read_exact(&mut body).await?;
        let subject = body.first_chunk().map_or(0, |it| u32::from_be_bytes(*it));
        match head {
            SYN_STREAM => {
                let mut headers = headers(&mut inflate, body.get(10..).context("a short SYN_STREAM")?)?;
                let mut header = |name: &str| headers.remove(name).with_context(|| format!("a stream lacks {name}"));
                let mut reply = Vec::with_capacity(64);
                reply.extend(subject.to_be_bytes());
                deflate.compress_vec(&0u32.to_be_bytes(), &mut reply, FlushCompress::Sync)?;
                replies.send(Frame { head: SYN_REPLY, flags: 0, body: reply }).await?;
                if header("streamtype")? == "error" {
                    error_streams.insert(header("requestid")?, subject);
                } else {
                    let errors = error_streams.remove(&header("requestid")?).context("no error stream")?;
                    let (sender, inbound) = channel(16);
                    data_streams.insert(subject, sender);
                    let port = header("port")?.parse()?;
                    forwards.spawn(forward(node.clone(), port, [subject, errors], inbound, replies.clone()));
                }
            }
            RST_STREAM => drop(data_streams.remove(&subject)),
            PING => replies.send(Frame { head, flags: 0, body }).await?,
            stream => {
                if let Some(sender) = data_streams.get(&stream)
                    && (sender.send(body).await.is_err() || flags_and_length & FIN != 0)
                {
                    data_streams.remove(&stream);
                }
            }
        }
        while forwards.try_join_next().is_some() {}
    }
    Ok(())
}

/// All the header blocks of a connection make up one zlib stream.
fn headers(inflate: &mut Decompress, block: &[u8]) -> Result<BTreeMap<String, String>> {
    let mut plain = Vec::with_capacity(4096);
    if let Err(error) = inflate.decompress_vec(block, &mut plain, FlushDecompress::Sync) {
        error.needs_dictionary().context(error)?;
        let mut dictionary = Vec::new();
        for word in WORDS.split(',') {
            dictionary.extend(u32::try_from(word.len())?.to_be_bytes().into_iter().chain(word.bytes()));
        }
        inflate.set_dictionary(&[&dictionary, TAIL.as_bytes()].concat())?;
        // The zlib header and the dictionary's checksum have been read.
        inflate.decompress_vec(&block[6..], &mut plain, FlushDecompress::Sync)?;
    }
    let mut rest = plain.get(4..).context("no count of headers")?;
    let mut next = || {
        let (length, after) = rest.split_first_chunk()?;
        let text;
        (text, rest) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        Some(String::from_utf8_lossy(text).into_owned())
    };
    Ok(std::iter::from_fn(|| next().zip(next())).collect())
}

async fn forward(
    node: Arc<Node>,
    port: u16,
    [data, errors]: [u32; 2],
    mut inbound: Receiver<Vec<u8>>,
    replies: Sender<Frame>,
) -> Result<()> {
    let relaying = async {
        let (mut from_pod, mut to_pod) = connect(&node, port).await?.into_split();
        let writing = async move {
            while let Some(bytes) = inbound.recv().await {
                to_pod.write_all(&bytes).await?;
            }
            anyhow::Ok(())
        };
        let reading = async {
            let mut buffer = vec![0; 32 * 1024];
            loop {
                match from_pod.read(&mut buffer).await? {
                    0 => return Ok(()),
                    length => replies.send(Frame { head: data, flags: 0, body: buffer[..length].into() }).await?,
                }
            }
        };
        // The pod may still answer a client that has finished writing.
        tokio::select! {
            Err(error) = writing => Err(error),
            result = reading => result,
        }
    };
    let complaint = relaying.await.err().map(|error| report(&node, port, &error)).unwrap_or_default();
    replies.send(Frame { head: errors, flags: FIN, body: complaint.into() }).await?;
    Ok(replies.send(Frame { head: data, flags: FIN, body: Vec::new() }).await?)
}
