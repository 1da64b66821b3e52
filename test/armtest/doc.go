// Package armtest runs backstep's ARM builds under QEMU's user-mode emulator.
package armtest
