package armguest

import (
	"bufio"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

//go:embed init.sh
var initScript []byte

// patience is how long a boot or a job may take. Emulation on a busy machine is slow.
const patience = 15 * time.Minute

const forwardedPorts = 24

// kernelOptions turn off what costs an emulator time and no test needs.
const kernelOptions = "console=ttyAMA0 quiet panic=-1 mitigations=off cryptomgr.notests nokaslr init_on_alloc=0 audit=0 nosoftlockup randomize_kstack_offset=off"

// VM is a booted machine.
type VM struct {
	// Share is a folder that the guest can read, under the same name.
	Share string
	// Ports lead from the host's loopback address to the same ports in the guest. The first takes jobs.
	Ports []int

	qemu *exec.Cmd // nil if another process booted it
}

// Boot starts the machine, and waits until it takes jobs. The console goes to the file console in its share.
func (m Machine) Boot() (*VM, error) {
	folder := os.Getenv(variable)
	if folder == "" {
		return nil, errNoFiles
	}
	ports, err := freePorts(forwardedPorts)
	if err != nil {
		return nil, err
	}
	share, err := os.MkdirTemp("", "armguest")
	if err != nil {
		return nil, err
	}
	vm := &VM{Share: share, Ports: ports}
	if err := vm.start(m, filepath.Join(folder, m.Debian)); err != nil {
		vm.PowerOff()
		return nil, fmt.Errorf("boot %s: %w", m.Name, err)
	}
	return vm, nil
}

func (vm *VM) start(m Machine, files string) error {
	if err := os.WriteFile(filepath.Join(vm.Share, "init"), initScript, 0o600); err != nil {
		return err
	}
	network := []string{"user,id=net,restrict=on"}
	for _, port := range vm.Ports {
		network = append(network, fmt.Sprintf("hostfwd=tcp:127.0.0.1:%d-:%[1]d", port))
	}
	// The guest's clock counts its instructions, and it has one processor. So on a busy host its timers do not
	// come early, and it spends nothing on further ticks or on waiting for a processor that is not running.
	qemu := exec.Command(m.emulator, "-M", "virt", "-cpu", m.cpu, "-m", "512", "-display", "none", "-monitor", "none", "-no-reboot",
		"-smp", "1", "-icount", "shift=1",
		"-chardev", "stdio,id=console,logfile="+filepath.Join(vm.Share, "console"), "-serial", "chardev:console",
		"-kernel", filepath.Join(files, "vmlinuz"), "-initrd", filepath.Join(files, "initrd"),
		"-append", fmt.Sprintf("%s share=%s port=%d", kernelOptions, vm.Share, vm.Ports[0]),
		"-fsdev", "local,id=share,security_model=none,readonly=on,path="+vm.Share, "-device", "virtio-9p-device,fsdev=share,mount_tag=share",
		"-netdev", strings.Join(network, ","), "-device", "virtio-net-device,netdev=net")
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console, err := qemu.StdoutPipe()
	if err != nil {
		return err
	}
	qemu.Stderr = qemu.Stdout
	if err := qemu.Start(); err != nil {
		return err
	}
	vm.qemu = qemu
	timer := time.AfterFunc(patience, func() { _ = qemu.Process.Kill() })
	defer timer.Stop()
	var printed []string
	for lines := bufio.NewScanner(console); lines.Scan(); {
		if strings.Contains(lines.Text(), "ready for jobs") {
			go func() { _, _ = io.Copy(io.Discard, console) }()
			return nil
		}
		printed = append(printed, lines.Text())
	}
	return errors.New("QEMU ended, having printed:\n" + strings.Join(printed, "\n"))
}

func freePorts(count int) ([]int, error) {
	var ports []int
	for range count {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }() // only at the end, so that they differ
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}

// PowerOff ends a machine that this process booted.
func (vm *VM) PowerOff() {
	if vm.qemu != nil {
		_ = vm.qemu.Process.Kill()
		_ = vm.qemu.Wait()
	}
	_ = os.RemoveAll(vm.Share)
}

func (m Machine) keptFile() (string, error) {
	folder, err := buildFolder()
	if err != nil {
		return "", err
	}
	return filepath.Join(folder, m.Name+".guest"), os.MkdirAll(folder, 0o750)
}

// Keep offers a booted machine to the other processes that run in this tree.
func (m Machine) Keep(vm *VM) error {
	path, err := m.keptFile()
	if err != nil {
		return err
	}
	text, err := json.Marshal(vm)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// Kept returns the machine that another process keeps booted.
func (m Machine) Kept() (*VM, error) {
	path, err := m.keptFile()
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	vm := new(VM)
	if err := json.Unmarshal(text, vm); err != nil {
		return nil, err
	}
	_, err = os.Stat(vm.Share) // which goes when it is powered off
	return vm, err
}
