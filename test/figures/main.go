// Figures runs benchmarks, and writes their results into docs/figures.md. It runs at the root of the tree.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

const pagePath = "docs/figures.md"

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "figures:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	var failures []error
	for i, s := range chosen {
		began := time.Now()
		fmt.Printf("[%d/%d] %s\n", i+1, len(chosen), s.name)
		if err := s.regenerate(); err != nil {
			failures = append(failures, fmt.Errorf("%s keeps its old figures: %w", s.name, err))
		}
		fmt.Printf("(%v)\n\n", time.Since(began).Round(time.Second))
	}
	return errors.Join(failures...)
}

func choose(names []string) (chosen []section, err error) {
	var known []string
	for _, s := range sections {
		if known = append(known, s.name); slices.Contains(names, s.name) || len(names) == 0 && !s.onRequest {
			chosen = append(chosen, s)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no section %q. Name none, or some of: %s", name, strings.Join(known, " "))
		}
	}
	return chosen, nil
}

func (s section) regenerate() error {
	rows, err := s.measure()
	if err != nil {
		return err
	}
	table, err := s.table(rows)
	if err != nil {
		return err
	}
	fmt.Print(table)
	page, err := os.ReadFile(pagePath)
	if err != nil {
		return err
	}
	text, err := replaceBlock(string(page), s.name, table+"\n"+circumstances(s.tools)+"\n")
	if err != nil {
		return err
	}
	return os.WriteFile(pagePath, []byte(text), 0o644)
}
