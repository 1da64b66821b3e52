// Command guest keeps an ARM guest booted, so that the tests in this tree need not boot their own, and runs scripts in it.
//
//	guest KIND                   boot, and power off at SIGINT or SIGTERM
//	guest KIND SCRIPT [FILE...]  copy the files in, under the same paths, and run the script
//
// KIND is arm64, a72, compat or armhf.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/backstep-dev/backstep/test/armguest"
)

func main() {
	log.SetFlags(0)
	status, err := dispatch(os.Args[1:])
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(status)
}

func dispatch(args []string) (int, error) {
	index := slices.IndexFunc(armguest.Kinds, func(kind armguest.Kind) bool { return len(args) > 0 && kind.Name == args[0] })
	if index < 0 {
		return 0, errors.New("usage: guest arm64|a72|compat|armhf [SCRIPT [FILE...]]")
	}
	machine := armguest.Kinds[index].Machine
	if len(args) == 1 {
		return 0, keep(machine)
	}
	return run(machine, args[1], args[2:])
}

func keep(machine armguest.Machine) error {
	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	vm, err := machine.Boot()
	if err != nil {
		return err
	}
	defer vm.PowerOff()
	if err := machine.Keep(vm); err != nil {
		return err
	}
	fmt.Printf("%s is booted, until process %d is ended. Forwarded ports: %v\n", machine.Name, os.Getpid(), vm.Ports[1:])
	<-signalled.Done()
	return nil
}

func run(machine armguest.Machine, script string, files []string) (int, error) {
	vm, err := machine.Kept()
	if err != nil {
		return 0, fmt.Errorf("%s is not booted: %w", machine.Name, err)
	}
	for _, file := range files {
		if _, err := vm.Put(file); err != nil {
			return 0, err
		}
	}
	status, output, err := vm.Run(script)
	fmt.Print(output)
	return status, err
}
