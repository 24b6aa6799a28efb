PIECE, PAGE, PAGES, REACH, LINE_REACH, MAX_TEXT = 1 << 20, 1 << 16, 32, 1 << 14, 2000, 64 << 20

Hit = namedtuple("Hit", "offset line text groups")
pages = {}


def is_continuation(byte):
    return byte & 0xC0 == 0x80


def read_page(start, stop):
    """Small reads come in loops, so they go by whole pages, of which a few are kept."""
    first, last = max(start - start % PAGE, START), min(stop + -stop % PAGE, STOP)
    data = pages.get((first, last))
    if data is None:
        if len(pages) >= PAGES:
            pages.clear()
        data = pages[first, last] = link.ask("read", start=first, stop=last)
    return data[start - first:stop - first]


def read_pieces(start, stop):
    if stop - start <= PAGE:
        yield read_page(start, stop) if start < stop else b""
        return
    # The first is small, for a reader that wants only a line or two.
    yield read_page(start, start + PAGE)
    reads = (link.start("read", start=at, stop=min(at + PIECE, stop)) for at in range(start + PAGE, stop, PIECE))
    for slot in ahead(reads, 4):
        yield slot.take()


def stretches(reply):
    """Takes apart what spans.go writes."""
    at = 0
    while at < len(reply):
        start, size = int.from_bytes(reply[at:at + 4], "big"), int.from_bytes(reply[at + 4:at + 8], "big")
        at += 8 + size
        yield start, reply[at - size:at]


def exact(text):
    return text.encode("utf-8", "surrogateescape")


def clean(text):
    return text if text is None or text.isascii() else exact(text).decode("utf-8", "replace")


def required_literal(pattern):
    """The longest text that every match has, as far as the pattern's top level shows, and how much around it a search needs."""
    import re
    if not isinstance(pattern, re.Pattern) or pattern.flags & re.IGNORECASE:
        return b"", 2 * PIECE
    parser, runs = getattr(re, "_parser", None) or re.sre_parse, [""]
    parsed = parser.parse(pattern.pattern, pattern.flags)
    for kind, value in parsed:
        if kind is parser.LITERAL:
            runs[-1] += chr(value)
        else:
            runs.append("")
    longest_match = 4 * parsed.getwidth()[1]
    return exact(max(runs, key=len)), min(longest_match + REACH, 2 * PIECE)


class Context:
    """A long UTF-8 text that is fetched as it is needed. Lengths and offsets count bytes.

    An offset inside a character moves to its end, so no character is cut in two.
    """

    def __init__(self, start, stop, name=None):
        self._start, self._stop, self.name = start, stop, name

    def __len__(self):
        return self._stop - self._start

    def __repr__(self):
        return f"<Context {self.name + ' ' if self.name else ''}of {len(self):,} bytes>"

    def __str__(self):
        if len(self) > MAX_TEXT:
            raise CallError(f"{len(self):,} bytes are too many for one string; use search, lookup, lines or chunks", "too_large")
        return b"".join(read_pieces(self._start, self._stop)).decode("utf-8", "replace")

    def __getitem__(self, key):
        if isinstance(key, slice):
            return str(self.view(key.start, key.stop))[::key.step]
        at = range(len(self))[key]
        return str(self.view(at, at + 1))

    def __add__(self, other):
        return str(self) + str(other)

    def __radd__(self, other):
        return str(other) + str(self)

    def __iter__(self):
        return self.lines()

    def __contains__(self, text):
        import re
        return not text or bool(self.search(re.escape(text), limit=1))

    def __getattr__(self, name):
        hint = "; str(context) is a string" if hasattr(str, name) else ""
        raise AttributeError(f"a Context has view, files, lines, line_count, chunks, search and lookup, but no {name}{hint}")

    def _snap(self, at):
        if self._start < at < self._stop:
            for byte in read_page(at, min(at + 3, self._stop)):
                if not is_continuation(byte):
                    break
                at += 1
        return at

    def view(self, start=None, stop=None):
        """A part as a Context, which a child gets by reference."""
        start, stop, _ = slice(start, stop).indices(len(self))
        return Context(self._snap(self._start + start), self._snap(self._start + max(start, stop)), self.name)

    @property
    def files(self):
        """Each file as a Context with a name."""
        parts = from_json(link.ask("files", start=self._start, stop=self._stop))
        return [Context(part["start"], part["stop"], part["name"]) for part in parts]

    def _skip(self, lines):
        return from_json(link.ask("skip", start=self._start, stop=self._stop, count=lines))

    def line_count(self):
        unended = len(self) > 0 and read_page(self._stop - 1, self._stop) != b"\n"
        return self._skip(len(self) + 1)["passed"] + unended

    def lines(self, start=0, stop=None):
        """Iterates over lines, counted from 0, without their ends."""
        if start < 0 or (stop is not None and stop < 0):
            start, stop, _ = slice(start, stop).indices(self.line_count())
        offset = self._skip(start)["offset"] if start else self._start
        return islice(self._lines(offset), None if stop is None else max(stop - start, 0))

    def _lines(self, offset):
        rest = b""
        for piece in read_pieces(offset, self._stop):
            whole, newline, rest = (rest + piece).rpartition(b"\n")
            if len(rest) > MAX_TEXT:
                raise CallError(f"a line has more than {MAX_TEXT:,} bytes; use search or chunks", "too_large")
            if newline:
                yield from (whole + newline).decode("utf-8", "replace").replace("\r\n", "\n").split("\n")[:-1]
        if rest:
            yield rest.decode("utf-8", "replace")

    def chunks(self, size=100_000):
        """Lists Contexts of at most size bytes that cover it, each ending with a line where it can."""
        if size < 4:
            raise ValueError("a chunk needs at least 4 bytes")
        chunks, start = [], self._start
        while start < self._stop:
            stop = min(start + size, self._stop)
            if stop < self._stop:
                tail = read_page(max(start, stop - PAGE + 1), stop + 1)
                if b"\n" in tail[:-1]:
                    stop -= len(tail) - 2 - tail.rindex(b"\n", 0, -1)
                else:
                    stop -= next((back for back in range(4) if not is_continuation(tail[-1 - back])), 0)
            chunks.append(Context(start, stop, self.name))
            start = stop
        return chunks

    def search(self, pattern, flags=0, limit=None):
        """Lists a Hit for each match of a regular expression, in which ^ and $ go by lines."""
        import re
        compiled = re.compile(pattern, flags | re.MULTILINE) if isinstance(pattern, str) else pattern
        return list(islice(self._search(compiled), limit))

    def _windows(self, literal, margin):
        """Yields from where to where matches may begin, and the offset and bytes of that with its margins."""
        def ask(piece):
            first, last = max(piece - 4 * LINE_REACH, self._start), min(piece + PIECE + REACH, self._stop)
            return piece, first, last, link.start("around", literal, start=first, stop=last, count=margin)
        for piece, first, last, slot in ahead(map(ask, range(self._start, self._stop, PIECE)), 4):
            piece_end = piece + PIECE + (piece + PIECE >= self._stop)
            for skipped, data in stretches(slot.take()):
                start, stop = first + skipped, first + skipped + len(data)
                yield max(piece, start + 4 * LINE_REACH) if skipped else piece, min(piece_end, stop - REACH) if stop < last else piece_end, start, data

    def _search(self, pattern):
        resume, previous = self._start, None
        for begin, end_before, first, data in self._windows(*required_literal(pattern)):
            text, offset = data.decode("utf-8", "surrogateescape"), max(begin, resume)
            while first < offset < min(begin + 3, first + len(data)) and is_continuation(data[offset - first]):
                offset += 1
            is_ascii = text.isascii()
            counted = len(data[:offset - first].decode("utf-8", "surrogateescape"))
            for match in pattern.finditer(text, counted):
                start, end = match.span()
                offset, counted = offset + (start - counted if is_ascii else len(exact(text[counted:start]))), start
                if offset >= end_before:
                    break
                resume = offset + (end - start if is_ascii else len(exact(match.group())))
                if previous != (offset, resume):
                    previous, reach = (offset, resume), max(start - LINE_REACH, 0)
                    line = text[max(text.rfind("\n", reach, start) + 1, reach):end] + text[end:end + LINE_REACH].partition("\n")[0].rstrip("\r")
                    yield Hit(offset - self._start, clean(line), clean(match.group()), tuple(map(clean, match.groups())))

    def lookup(self, words, limit=None):
        """Lists a Hit for each line that has all of the words, in any case, by way of an index."""
        hits, after = [], self._start
        while limit is None or len(hits) < limit:
            most = 1000 if limit is None else min(1000, limit - len(hits))
            found = from_json(link.ask("lookup", encoded(words), start=self._start, stop=self._stop, after=after, count=most))
            hits += [Hit(hit["start"] - self._start, hit["line"], words, ()) for hit in found]
            if len(found) < most:
                break
            after = found[-1]["stop"]
        return hits
