//! Takes a signed OpenPGP message apart.
//!
//! The pgp crate's own reader refuses two things that real signatures have: the version 3 packets
//! of Red Hat's signing service, and the short partial lengths that Go's library writes.

use std::io::Read;

use pgp::packet::{LiteralData, Packet, PacketParser, Signature};

use super::{Rejection, bad};
use crate::error::excerpt;

/// Once decompressed. Real ones have about a kilobyte.
const MAX_MESSAGE_BYTES: u64 = 64 << 10;

pub(super) fn open(message: &[u8]) -> Result<(LiteralData, Signature), Rejection> {
    let mut packets = parse(message)?;
    if let [Packet::CompressedData(compressed)] = packets.as_slice() {
        let mut inner = Vec::new();
        let decompressed = compressed.decompress().map_err(unreadable)?;
        decompressed
            .take(MAX_MESSAGE_BYTES)
            .read_to_end(&mut inner)
            .map_err(unreadable)?;
        packets = parse(&inner)?;
    }
    match packets.as_slice() {
        [
            Packet::OnePassSignature(_),
            Packet::LiteralData(payload),
            Packet::Signature(signature),
        ]
        | [Packet::Signature(signature), Packet::LiteralData(payload)] => {
            Ok((payload.clone(), signature.clone()))
        }
        _ => Err(unreadable("it must hold one payload and one signature")),
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<Packet>, Rejection> {
    let whole =
        without_partial_lengths(bytes).ok_or_else(|| unreadable("its packets are malformed"))?;
    // One more than a valid message has.
    PacketParser::new(whole.as_slice())
        .take(4)
        .collect::<Result<_, _>>()
        .map_err(unreadable)
}

/// The same packets, each in one piece (RFC 9580, section 4.2). Framing is not signed.
fn without_partial_lengths(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut packets = Vec::new();
    while let Some(&first) = rest.split_off_first() {
        let (tag, body) = match first {
            0xc0.. => (first & 0x3f, new_style_body(&mut rest)?),
            0x80.. => {
                let length = if first & 3 == 3 {
                    rest.len()
                } else {
                    number(&mut rest, 1 << (first & 3))?
                };
                ((first >> 2) & 0x0f, rest.split_off(..length)?.to_vec())
            }
            _ => return None,
        };
        packets.extend([0xc0 | tag, 0xff]);
        packets.extend(u32::try_from(body.len()).ok()?.to_be_bytes());
        packets.extend(body);
    }
    Some(packets)
}

fn new_style_body(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let (length, last) = match number(rest, 1)? {
            short @ ..192 => (short, true),
            high @ 192..224 => (((high - 192) << 8) + number(rest, 1)? + 192, true),
            255 => (number(rest, 4)?, true),
            partial => (1 << (partial & 0x1f), false),
        };
        body.extend(rest.split_off(..length)?);
        if last {
            return Some(body);
        }
    }
}

fn number(rest: &mut &[u8], width: usize) -> Option<usize> {
    Some(
        rest.split_off(..width)?
            .iter()
            .fold(0, |number, &byte| (number << 8) | usize::from(byte)),
    )
}

fn unreadable(error: impl std::fmt::Display) -> Rejection {
    bad(format!(
        "is not a readable OpenPGP message ({})",
        excerpt(error)
    ))
}
