//! Text files as people save them.

use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::{Result, usage};

/// Far above any real file, and an end to reading a device by mistake.
const LARGEST: u64 = 2 << 30;

/// `-` is standard input.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(LARGEST).read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|file| file.take(LARGEST).read_to_end(&mut bytes)),
    };
    match read {
        Ok(len) if len as u64 == LARGEST => {
            Err(usage!("{} is larger than 2 GiB; is it the right file?", path.display()))
        }
        Ok(_) => Ok(decode(&bytes)),
        Err(error) => Err(usage!("cannot read {}: {error}", path.display())),
    }
}

/// From UTF-8, UTF-16 or Windows-1252, with any line ends, to plain lines.
pub fn decode(bytes: &[u8]) -> String {
    let encoding = match (Encoding::for_bom(bytes), bytes) {
        (Some((encoding, _)), _) => encoding,
        (None, [1..=255, 0, ..]) => UTF_16LE,
        (None, [0, 1..=255, ..]) => UTF_16BE,
        // A file cut inside a character is still UTF-8.
        _ if std::str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some()) => WINDOWS_1252,
        _ => UTF_8,
    };
    let text = encoding.decode(bytes).0;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    if text.contains('\r') {
        text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_saving_reads_the_same() {
        let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let savings = [
            "5 µs\nx\n".into(),
            "\u{feff}5 µs\r\nx\r".into(),
            b"5 \xb5s\r\nx\r\n".to_vec(),
            wide("\u{feff}5 µs\r\nx\r\n", u16::to_le_bytes),
            wide("5 µs\nx\n", u16::to_le_bytes),
            wide("5 µs\nx\n", u16::to_be_bytes),
        ];
        for bytes in savings {
            assert_eq!(decode(&bytes), "5 µs\nx\n");
        }
    }
}
