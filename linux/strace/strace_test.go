package strace

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/test/testenv"
)

// memory starts at base.
type memory string

const base = 0x1000

func (m memory) Read(addr arch.Addr, buffer []byte) (int, error) {
	if addr < base || addr-base >= arch.Addr(len(m)) {
		return 0, unix.EFAULT
	}
	return copy(buffer, m[addr-base:]), nil
}

func TestLines(t *testing.T) {
	const cwd, none = 0xffffff9c, 0xffffffff
	for _, c := range []struct {
		abi    *syscalls.ABI
		args   syscalls.Args
		result int64
		memory memory
		want   string
	}{
		{syscalls.AMD64, syscalls.Args{cwd, base, 0x90000}, -2, "a\x1b\"\x00", `openat(AT_FDCWD, "a\33\"", O_RDONLY|O_CLOEXEC|O_DIRECTORY) = -1 ENOENT (No such file or directory)`},
		{syscalls.ARM64, syscalls.Args{cwd, base, 0x8041, 0o644}, 3, "a\x00", `openat(AT_FDCWD, "a", O_WRONLY|O_CREAT|O_NOFOLLOW, 0644) = 3`},
		{syscalls.AMD64, syscalls.Args{0, base, 99}, 4, "\x001\xff\nrest", `read(0, "\0001\377\n", 99) = 4`},
		{syscalls.AMD64, syscalls.Args{0, base, 99}, -11, "stale", `read(0, 0x1000, 99) = -1 EAGAIN (Resource temporarily unavailable)`},
		{syscalls.AMD64, syscalls.Args{1, base, 40}, 40, memory(strings.Repeat("x", 32)), `write(1, "` + strings.Repeat("x", 32) + `"..., 40) = 40`},
		{syscalls.AMD64, syscalls.Args{8}, -14, "", `unlink(0x8) = -1 EFAULT (Bad address)`},
		{syscalls.I386, syscalls.Args{1, base, 1}, 2, "\x08\x10\x00\x00\x02\x00\x00\x00hi", `writev(1, [{iov_base="hi", iov_len=2}], 1) = 2`},
		{syscalls.I386, syscalls.Args{0, 8192, 3, 0x22, none}, 0xf7f00000, "", `mmap2(NULL, 8192, PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0xf7f00000`},
		{syscalls.ARM, syscalls.Args{3, base, 1, 0, 1, 1}, 1, "a", `pread64(3, "a", 1, 4294967297) = 1`},
		{syscalls.ARM, syscalls.Args{9}, 0xfffffff7, "", `close(9) = -1 EBADF (Bad file descriptor)`},
		{syscalls.AMD64, syscalls.Args{3, base, 8}, 0, "\x02\x00\x00\x50\x7f\x00\x00\x01", `connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("127.0.0.1")}, 8) = 0`},
	} {
		name, _, _ := strings.Cut(c.want, "(")
		call := Call{ABI: c.abi, Args: c.args, Result: uint64(c.result), Returned: true, Before: c.memory, After: c.memory}
		for c.abi.Name(call.Number) != name {
			call.Number++
		}
		if got := call.Format().String(); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

// noise is memory that holds small numbers, and now and then any.
type noise struct{ *rand.Rand }

func (n noise) Read(_ arch.Addr, buffer []byte) (int, error) {
	for i := range min(len(buffer), 256) {
		buffer[i] = byte(n.Uint32() >> n.UintN(200))
	}
	return len(buffer), nil
}

func TestAnyCallIsPrintable(t *testing.T) {
	random := noise{rand.New(rand.NewPCG(1, 2))}
	for abi := range prototypes {
		for number := range uint64(5 * syscalls.MaxCalls) {
			call := Call{ABI: abi, Number: number / 4, Result: random.Uint64() >> random.UintN(65), Returned: true, Before: random, After: random}
			for n := range call.Args {
				call.Args[n] = random.Uint64() >> random.UintN(65)
			}
			if line := call.Format().String(); strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Fatalf("%q", line)
			}
		}
	}
}

func TestConstantsAgreeWithC(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the headers of x86-64 are the reference")
	}
	source := "#define _GNU_SOURCE\n"
	for header := range strings.FieldsSeq(`fcntl unistd signal sched poll time sys/mman sys/stat sys/file sys/ioctl sys/inotify sys/epoll
		sys/eventfd sys/socket sys/wait sys/resource sys/random sys/prctl sys/time sys/uio stdio netinet/in netinet/tcp
		linux/futex linux/falloc linux/openat2 asm/prctl`) {
		source += "#include <" + header + ".h>\n"
	}
	for list, l := range constants() {
		for _, c := range append(l.choices, l.flags...) {
			if list != "armopen" && c.name != "O_LARGEFILE" { // which the C library has as 0
				source += fmt.Sprintf("#ifdef %s\n_Static_assert((unsigned)(%[1]s) == %d, \"%[1]s\");\n#endif\n", c.name, uint32(c.value))
			}
		}
	}
	path := filepath.Join(t.TempDir(), "constants.c")
	testenv.Must(t, os.WriteFile(path, []byte(source+"int main(void) {}\n"), 0o600))
	testenv.Compile(t, path)
}
