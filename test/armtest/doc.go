// Package armtest runs backstep's ARM builds: in guests, where they debug programs, and under QEMU's user-mode emulator.
package armtest
