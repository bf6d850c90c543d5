// Package api holds Palisade's wire formats: its events, and the stream
// between the host and a guest's sensor.
package api

//go:generate sh -c "protoc --plugin=protoc-gen-go=$(go tool -modfile=../tools/go.mod -n protoc-gen-go) -I.. --go_out=.. --go_opt=paths=source_relative ../api/*.proto"
