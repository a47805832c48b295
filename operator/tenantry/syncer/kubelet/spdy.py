"""As much of SPDY/3.1 as it takes to find a command's error stream, and to write to it."""

import asyncio
import struct
import zlib
from dataclasses import dataclass

_HEAD = struct.Struct(">II")
_CONTROL = 1 << 31
_SYN_STREAM, _SYN_REPLY = 1, 2
_FIN = 1
GO_AWAY = bytes.fromhex("80030007 00000008 00000000 00000000")
_LARGEST_HEADERS = 64 * 1024
# Every block of headers is compressed against these words, which the protocol fixes.
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,"
    "accept-ranges,age,allow,authorization,cache-control,connection,content-base,"
    "content-encoding,content-language,content-length,content-location,content-md5,content-range,"
    "content-type,date,etag,expect,expires,from,host,if-match,if-modified-since,if-none-match,"
    "if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,proxy-authenticate,"
    "proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    "user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,"
    "public,set-cookie,keep-alive,origin"
)
_PHRASES = (
    "100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    "203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request"
    "401 Unauthorized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented"
    "503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 "
    "Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,"
    "application/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age="
    "gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


def counted(text: str) -> bytes:
    return len(text).to_bytes(4) + text.encode()


DICTIONARY = b"".join(map(counted, _WORDS.split(","))) + _PHRASES.encode()


@dataclass(frozen=True)
class Head:
    raw: bytes
    length: int
    control_type: int | None
    stream: int | None
    """Of a data frame. A control frame has it in its body."""

    @property
    def opens_stream(self) -> bool:
        return self.control_type == _SYN_STREAM

    @property
    def accepts_stream(self) -> bool:
        return self.control_type == _SYN_REPLY


async def read_head(source: asyncio.StreamReader) -> Head:
    first, second = _HEAD.unpack(raw := await source.readexactly(_HEAD.size))
    length = second & 0xFFFFFF
    if first & _CONTROL:
        return Head(raw, length, first & 0xFFFF, None)
    return Head(raw, length, None, first)


def stream_in(body: bytes) -> int:
    return int.from_bytes(body[:4]) & ~_CONTROL


def data_frame(stream: int, data: bytes, *, is_last: bool = False) -> bytes:
    return _HEAD.pack(stream, _FIN * is_last << 24 | len(data)) + data


class Openings:
    """Reads the frames with which a client opens streams. They share one compressor."""

    def __init__(self) -> None:
        self._headers = zlib.decompressobj(zdict=DICTIONARY)

    def is_for_errors(self, body: bytes) -> bool:
        """Raises `zlib.error` for a client that does not speak the protocol."""
        headers = self._headers.decompress(body[10:], _LARGEST_HEADERS)
        # zlib would keep whatever follows the end of its stream.
        if self._headers.unused_data or self._headers.unconsumed_tail:
            raise zlib.error("the headers go on past their end")
        return counted("streamtype") + counted("error") in headers
