//go:build !amd64

package main

import (
	"errors"

	"github.com/backstep-dev/backstep/analysis/origin"
	"github.com/backstep-dev/backstep/recorder/parts"
)

func explain(parts.Source, string) (*origin.Explanation, error) {
	return nil, errors.New("a recording holds x86-64 code: explain it on an x86-64 machine")
}
