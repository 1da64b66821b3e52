module github.com/backstep-dev/backstep

go 1.26.0

require (
	github.com/spf13/pflag v1.0.10 // indirect
	golang.org/x/sys v0.50.0 // indirect
)
