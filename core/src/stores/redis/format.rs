//! What is stored, and the scripts that change it. Keys, channels and values are frozen.
//!
//! On a Cluster each script touches keys of one slot. They are short, and go whole with `EVAL`, so an emptied script
//! cache is no event.

use std::sync::Arc;

use redis::Cmd;

use crate::store::RECORD_START;

pub(super) const FENCE_KEY: &str = "crosslock:fence";
pub(super) const SHEDLOCK_START: &[u8] = b"ADDED:2";

/// Arguments: a record, the ttl, and tokens whose lock may be taken over. A record's token is its bytes 25 to 60.
/// Gives nil if granted, and else the key's remaining time, as much of its value as a record can take, and its
/// digest.
pub(super) const ACQUIRE: &str = "\
    if redis.call('SET',KEYS[1],ARGV[1],'NX','PX',ARGV[2]) then return end \
    local v=redis.call('GET',KEYS[1]) \
    for i=3,#ARGV do \
        if v:sub(25,60)==ARGV[i] then redis.call('SET',KEYS[1],ARGV[1],'PX',ARGV[2]) return end \
    end \
    return {redis.call('PTTL',KEYS[1]),v:sub(1,65536),redis.sha1hex(v)}";

/// Arguments: a token and the ttl for each key. Gives a digit for each, which is 1 if it was renewed.
pub(super) const RENEW: &str = "\
    local r={} \
    for i=1,#KEYS do \
        local v=redis.call('GET',KEYS[i]) \
        r[i]=v and v:sub(25,60)==ARGV[2*i-1] and redis.call('PEXPIRE',KEYS[i],ARGV[2*i])==1 and '1' or '0' \
    end \
    return table.concat(r)";

/// Arguments: the channel and any number of tokens. A user without the right to publish can still release.
pub(super) const RELEASE: &str = "\
    local v=redis.call('GET',KEYS[1]) \
    for i=2,#ARGV do \
        if v and v:sub(25,60)==ARGV[i] then \
            redis.call('DEL',KEYS[1]) redis.pcall('PUBLISH',ARGV[1],'') return 1 \
        end \
    end \
    return 0";

/// Reads the key into `v`. Of a sorted set that is its first members, and `set` is then true.
macro_rules! with_value {
    ($rest:literal) => {
        concat!(
            "local v=redis.pcall('GET',KEYS[1]) local set=type(v)=='table' \
             if set then \
                 local m=v.err:find('WRONGTYPE') and redis.pcall('ZRANGE',KEYS[1],0,99) \
                 if not m or m.err then return v end \
                 table.sort(m) v=table.concat(m,' ') \
             end ",
            $rest
        )
    };
}

/// Gives nil, or the key's remaining time, whether it is a set, as much of its value as a record can take, and
/// the value's digest.
pub(super) const READ: &str =
    with_value!("return v and {redis.call('PTTL',KEYS[1]),set and 1 or 0,v:sub(1,65536),redis.sha1hex(v)}");

/// Arguments: the channel, and the digest of the value to remove.
pub(super) const BREAK: &str = with_value!(
    "if not v or redis.sha1hex(v)~=ARGV[2] then return 0 end \
     redis.call('DEL',KEYS[1]) redis.pcall('PUBLISH',ARGV[1],'') return 1"
);

/// A counter that never falls behind the clock's microseconds, and so rises even if a restart forgets it.
/// Argument: the least that it may give.
pub(super) const DRAW_FENCE: &str = "\
    local t=redis.call('TIME') \
    local now=t[1]..string.format('%06d',t[2]) \
    if tonumber(ARGV[1])>tonumber(now) then now=ARGV[1] end \
    if redis.call('INCR',KEYS[1])<tonumber(now) then redis.call('SET',KEYS[1],now) end \
    return redis.call('GET',KEYS[1])";

/// Argument: how long it lasts at least. The value is no lock's, so no listing shows it. It always writes, so that
/// `WAIT` covers the mark.
pub(super) const MARK: &str =
    "redis.call('SET',KEYS[1],'done','PX',math.max(ARGV[1],redis.call('PTTL',KEYS[1]))) return 1";

/// No name has a NUL, so no lock has this key. It begins with the name, for the sake of ACL patterns.
pub(super) fn mark_of(name: &str) -> String {
    format!("{name}\0once")
}

pub(super) fn line_of(key: &str) -> String {
    beside(key, "line")
}

const POLYNOMIAL: u16 = 0x1021;

/// CRC-16/XMODEM, going on from `start`.
fn crc(start: u16, text: &str) -> u16 {
    let shift = |crc: u16, _| (crc << 1) ^ if crc >> 15 == 1 { POLYNOMIAL } else { 0 };
    text.bytes().fold(start, |crc, byte| (0..8).fold(crc ^ u16::from(byte) << 8, shift))
}

/// A key's Cluster slot. Only its first `{tag}` counts, if that is not empty.
pub(super) fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    crc(0, tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % 16384
}

/// Another key for `key`'s `purpose`. It ends in what puts it into the same Cluster slot.
pub(super) fn beside(key: &str, purpose: &str) -> String {
    let unshift = |crc: u16, _| if crc & 1 == 1 { (crc ^ POLYNOMIAL) >> 1 | 1 << 15 } else { crc >> 1 };
    // Two last bytes can give any checksum. A number before them is raised until they are letters or digits.
    let (of_key, mut number) = (crc(0, key), 0);
    let wanted = (0..16).fold(of_key, unshift);
    loop {
        let stem = format!("\0{purpose}:{number}");
        let end = (crc(of_key, &stem) ^ wanted).to_be_bytes();
        if end.iter().all(u8::is_ascii_alphanumeric) {
            return format!("{key}{stem}{}{}", char::from(end[0]), char::from(end[1]));
        }
        number += 1;
    }
}

pub(super) fn eval(script: &str, key: &str) -> Cmd {
    // Room for the usual arguments, so that adding them allocates nothing.
    let mut command = Cmd::with_capacity(6, script.len() + 2 * key.len() + 256);
    command.arg("EVAL").arg(script).arg("1").arg(key);
    command
}

/// Gives OK if granted, and else nil.
pub(super) fn set_if_free(key: &str, record: &str, ttl_ms: u64) -> Cmd {
    let mut command = Cmd::with_capacity(6, key.len() + record.len() + 32);
    command.arg("SET").arg(key).arg(record).arg("NX").arg("PX").arg(ttl_ms);
    command
}

/// The name itself, except that the fence counter's key, with any `_` after it, gets one more `_`.
pub(super) fn key_of(name: &Arc<str>) -> Arc<str> {
    match name.strip_prefix(FENCE_KEY) {
        Some(rest) if rest.bytes().all(|byte| byte == b'_') => format!("{name}_").into(),
        _ => name.clone(),
    }
}

/// Where a release is announced. Channels, unlike keys, are shared by all databases.
pub(super) fn channel_of(database: usize, key: &str) -> String {
    format!("crosslock:{database}:{key}")
}

/// redis-py's tokens are UUIDs in hex, of version 1 in older releases and 4 in newer ones.
pub(super) fn is_redis_py_token(value: &[u8]) -> bool {
    value.len() == 32
        && matches!((value[12], value[16]), (b'1' | b'4', b'8' | b'9' | b'a' | b'b'))
        && value.iter().all(u8::is_ascii_hexdigit)
}

/// Laravel's owners are 16 random letters and digits, which phpredis may have serialised. A number is data.
pub(super) fn is_laravel_owner(value: &[u8]) -> bool {
    let owner = value.strip_prefix(b"s:16:\"").and_then(|rest| rest.strip_suffix(b"\";")).unwrap_or(value);
    owner.len() == 16 && owner.iter().all(u8::is_ascii_alphanumeric) && !owner.iter().all(u8::is_ascii_digit)
}

/// The host in ShedLock's `ADDED:<time>@<host>`, which newer releases follow with `:<uuid>`.
pub(super) fn shedlock_host(value: &[u8]) -> Option<&str> {
    str::from_utf8(value.strip_prefix(SHEDLOCK_START)?).ok()?.split_once('@')?.1.split(':').next()
}

/// Symfony's set has a token of 32 bytes in Base64 for each holder, and a mark if the lock is exclusive.
pub(super) fn is_symfony_set(members: &[u8]) -> bool {
    let is_token = |member: &[u8]| member.len() == 44 && member.ends_with(b"=");
    let members = || members.split(|byte| *byte == b' ');
    members().any(|member| member == b"__write__") || members().all(is_token)
}

/// Any string that expires may be some library's lock. One that never does is data, unless it is a known form.
pub(super) fn is_lock(remaining_ms: i64, value: &[u8]) -> bool {
    remaining_ms >= 0
        || value.starts_with(RECORD_START.as_bytes())
        || is_redis_py_token(value)
        || is_laravel_owner(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{HolderRecord, Request};

    #[test]
    fn only_names_that_could_meet_the_fence_counter_are_changed() {
        for (name, key) in [
            ("invoice:42", "invoice:42"),
            ("{a} */é\n", "{a} */é\n"),
            ("crosslock:fences", "crosslock:fences"),
            ("crosslock:fence", "crosslock:fence_"),
            ("crosslock:fence_", "crosslock:fence__"),
        ] {
            assert_eq!(&*key_of(&name.into()), key);
        }
        assert_eq!(channel_of(2, "invoice:42"), "crosslock:2:invoice:42");
    }

    #[test]
    fn the_keys_beside_a_lock_are_frozen() {
        assert_eq!(beside("invoice:42", "readers"), "invoice:42\0readers:17OU");
        assert_eq!(mark_of("invoice:42"), "invoice:42\0once");
    }

    #[test]
    fn a_key_and_those_beside_it_have_the_slot_that_the_server_gives() {
        for (key, slot) in [(FENCE_KEY, 11616), ("123456789", 12739), ("a{123456789}}b", 12739)] {
            assert_eq!(slot_of(key), slot);
        }
        for key in ["invoice:42", "{", "a{}b{c}", "}{", "a{b}", "é🔒"] {
            assert_eq!(slot_of(&beside(key, "line")), slot_of(key), "{key}");
        }
    }

    #[test]
    fn a_record_has_its_token_where_the_scripts_look() {
        let record = HolderRecord::new(&Request::default());
        assert_eq!(record.to_json()[24..60], record.token);
    }
}
