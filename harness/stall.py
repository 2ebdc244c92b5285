"""Makes one of the engine's calls slow for no reason that the engine could know of. It needs Linux and `cc`."""

import subprocess

from gen_client import AnyOf, Choice, Concat, Regex, Repeat

# The mask after "b" looks for the byte 0x7F in the token trie, with memchr, and those after "a" do not.
GUIDE = AnyOf(Repeat(Regex("a"), max=10**6), Concat(Regex("[bc]"), Choice(["\x7f", "d"])))
_SHIM = r"""
#include <stdlib.h>
#include <unistd.h>
void *memchr(const void *bytes, int wanted, size_t size) {
  const char *gate = wanted == 0x7F && size > 100 ? getenv("STALL_WHILE") : 0;
  if (gate && access(gate, F_OK) == 0) {
    symlink(".", getenv("STALL_REACHED"));
    while (access(gate, F_OK) == 0) continue;
  }
  for (const unsigned char *at = bytes; size--; at++) {
    if (*at == (unsigned char)wanted) return (void *)at;
  }
  return 0;
}
"""


class Stall:
    """In a process with `env`, that mask keeps a core busy from `hold` until `release`."""

    def __init__(self, folder):
        self._gate, self._reached, library = folder / "gate", folder / "reached", folder / "stall.so"
        command = ["cc", "-w", "-O1", "-fno-builtin", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=_SHIM.encode(), check=True)
        self.env = {"LD_PRELOAD": str(library), "STALL_WHILE": str(self._gate), "STALL_REACHED": str(self._reached)}

    def is_reached(self):
        return self._reached.is_symlink()

    def hold(self):
        self._gate.touch()

    def release(self):
        self._gate.unlink()
