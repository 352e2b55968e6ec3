"""Following kube-scheduler's log as it is written."""

import re
import time

# klog's text format: a header, the quoted message, then key=value pairs.
_ENTRY = re.compile(r'[IWE]\d{4} [^\]]*\] "([^"]*)"(.*)')
_PAIR = re.compile(r'(\w+)=(?:"((?:[^"\\]|\\.)*)"|(\S+))')
_PATIENCE = 120


class Log:
    def __init__(self, process):
        self._process = process
        self._file = process.log.open()

    def close(self):
        self._file.close()

    def entries(self):
        """Yield each new entry's message and fields. The caller stops when it has its answer."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            if entry := _ENTRY.match(self._line(deadline)):
                pairs = _PAIR.findall(entry[2])
                yield (
                    entry[1],
                    {key: quoted.replace('\\"', '"') or bare for key, quoted, bare in pairs},
                )

    def wait_for(self, message, **fields):
        for seen, seen_fields in self.entries():
            if seen == message and fields.items() <= seen_fields.items():
                return

    def wait_for_text(self, *parts):
        """For an entry whose fields are not flat."""
        deadline, line = time.monotonic() + _PATIENCE, ""
        while not all(part in line for part in parts):
            line = self._line(deadline)

    def _line(self, deadline):
        line = self._file.readline()
        while not line.endswith("\n"):
            self._process.check()
            if time.monotonic() > deadline:
                tail = "\n".join(self._process.log_tail())
                raise TimeoutError(f"kube-scheduler did not log what was awaited:\n{tail}")
            time.sleep(0.001)
            line += self._file.readline()
        return line
