// Package api holds Palisade's wire formats: its events, the agent's control
// API, and the streams between the host and a guest's sensor. Package client
// calls the agent.
package api

//go:generate sh -c "protoc --plugin=protoc-gen-go=$(go tool -modfile=../tools/go.mod -n protoc-gen-go) -I.. --go_out=.. --go_opt=paths=source_relative ../api/*.proto"
//go:generate sh -c "protoc --plugin=protoc-gen-connect-go=$(go tool -modfile=../tools/go.mod -n protoc-gen-connect-go) -I.. --connect-go_out=.. --connect-go_opt=paths=source_relative,simple ../api/control.proto"
