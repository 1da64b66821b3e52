package record

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// role is what a program is for, as far as its name tells.
type role uint8

const (
	ordinary role = iota
	// A compiler, a linker or the like never runs the user's programs.
	compiler
	// A build tool or a shell may.
	buildTool
	shell
)

// toolNames lack any target's prefix and any version, as in x86_64-linux-gnu-gcc-12.
var toolNames = map[role]string{
	compiler: `cc c\+\+ c89 c99 cpp gcc g\+\+ gfortran gccgo gdc gnat1 cc1 cc1plus cc1obj f951 collect2 lto1 lto-wrapper
		clang clang\+\+ clang-cpp clang-scan-deps clang-tidy flang tcc icc icpc icx icpx ifort ifx nvcc ptxas cicc hipcc
		rustc clippy-driver rustfmt swiftc swift-frontend ghc ocamlc ocamlopt javac kotlinc dmd ldc2 protoc
		as nasm yasm ld ld\.bfd ld\.gold ld\.lld ld\.mold lld rust-lld mold llc ar gcc-ar llvm-ar ranlib gcc-ranlib llvm-ranlib
		nm objcopy llvm-objcopy strip llvm-strip dwp ccache sccache distcc pkg-config pkgconf`,
	buildTool: `make gmake bmake ninja samu cmake ctest meson muon scons bazel bazelisk buck2 xmake just
		go gotestsum cargo cargo-nextest cargo-clippy rustup rustdoc build-script-build zig cabal dune`,
	shell: `sh dash bash ash zsh ksh mksh fish tcsh csh`,
}

var toolPatterns = sync.OnceValue(func() map[role]*regexp.Regexp {
	const target = `(?:(?:x86_64|i[3-6]86|aarch64|arm|riscv|powerpc|mips|s390x|avr|musl|wasm)[\w.-]*-)?`
	const version = `(?:-\d[\d.]*|\d+\.[\d.]+)?`
	patterns := map[role]*regexp.Regexp{}
	for r, names := range toolNames {
		patterns[r] = regexp.MustCompile("^" + target + "(?:" + strings.Join(strings.Fields(names), "|") + ")" + version + "$")
	}
	return patterns
})

// goTools is where Go keeps its compiler, linker and vet, whose names are common words.
const goTools = "/pkg/tool/linux_"

func roleOf(program string) role {
	if strings.Contains(program, goTools) {
		return compiler
	}
	for r, pattern := range toolPatterns() {
		if pattern.MatchString(path.Base(program)) {
			return r
		}
	}
	return ordinary
}

// runners are the subcommands with which a build tool is given only to run what it builds.
var runners = map[string][]string{
	"go":    {"test", "run"},
	"cargo": {"test", "t", "run", "r", "bench", "nextest"},
}

// isRunner reports whether a command line is one of those.
func isRunner(args []string) bool {
	return len(args) > 0 && slices.ContainsFunc(args[1:], func(arg string) bool { return slices.Contains(runners[path.Base(args[0])], arg) })
}
