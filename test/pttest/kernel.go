package pttest

import (
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
)

// KernelStart is where a made-up kernel is.
const KernelStart arch.Addr = 0xffffffff81000000

const kernelText = "" +
	"\x0f\x01\xf8" + //         entry_SYSCALL_64: swapgs
	"\x0f\x22\xdc" + //                           mov %rsp, %cr3
	"\xe8\x06\x00\x00\x00" + //                   call do_syscall_64
	"\x0f\x01\xf8" + //                           swapgs
	"\x48\x0f\x07" + //                           sysretq
	"\x85\xc0" + //                do_syscall_64: test %eax, %eax
	"\x78\x02" + //                               js 1f
	"\xff\xd2" + //                               call *%rdx
	"\xc3" + //                                1: ret
	"\x31\xc0" + //             __x64_sys_getpid: xor %eax, %eax
	"\xc3" //                                     ret

// Kallsyms names that kernel's functions.
const Kallsyms = `0000000000000000 A fixed_percpu_data
ffffffff81000000 T entry_SYSCALL_64
ffffffff81000011 T do_syscall_64
ffffffff81000018 t __x64_sys_getpid
ffffffff8100001b D __start_rodata
`

// Kcore returns that kernel's /proc/kcore.
func Kcore() []byte { return Bytes(KernelStart, kernelText).Kcore() }

// Kcore returns the kernel's part of an image, in the form in which perf record --kcore saves it.
func (im *Image) Kcore() []byte {
	const headerSize, segmentSize = 64, 56
	kernel := slices.DeleteFunc(slices.Clone(*im), func(m perfdata.Mapping) bool { return !m.Start.InKernel() })
	header := elf.Header64{
		Type: uint16(elf.ET_CORE), Machine: uint16(elf.EM_X86_64), Version: 1,
		Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: uint16(len(kernel)),
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	headers, code := Must(binary.Append(nil, binary.LittleEndian, header)), []byte(nil)
	for _, m := range kernel {
		headers = Must(binary.Append(headers, binary.LittleEndian, elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Off: uint64(headerSize + segmentSize*len(kernel) + len(code)),
			Vaddr: uint64(m.Start), Filesz: m.Len(), Memsz: m.Len(),
		}))
		code = append(code, m.Code...)
	}
	return append(headers, code...)
}

// ThroughKernel returns the run with a path through that kernel after each system call that returns.
func (r *Run) ThroughKernel() *Run {
	kernel := (*Bytes(KernelStart, kernelText))[0]
	kernel.PID, kernel.Path = perfdata.Any, "[kernel.kallsyms]"
	through := &Run{Image: append(slices.Clip(r.Image), kernel)}
	for i, addr := range r.Addrs {
		through.Addrs = append(through.Addrs, addr)
		if r.inst(addr).Opcode == 0x105 && i+1 < len(r.Addrs) {
			for _, offset := range []arch.Addr{0, 3, 6, 0x11, 0x13, 0x15, 0x18, 0x1a, 0x17, 0xb, 0xe} {
				through.Addrs = append(through.Addrs, KernelStart+offset)
			}
		}
	}
	return through
}
