package siem

import (
	"encoding/json"
	"os"
	"testing"

	sigma "github.com/bradleyjkemp/sigma-go"
	"github.com/bradleyjkemp/sigma-go/evaluator"

	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

// Rule reads one of the shipped Sigma rules.
func Rule(t testing.TB, name string) sigma.Rule {
	t.Helper()
	text, err := os.ReadFile(Shipped("sigma/" + name + ".yml"))
	must(t, err)
	rule, err := sigma.ParseRule(text)
	must(t, err)
	return rule
}

// Matches reports whether a shipped rule matches an event.
func Matches(t testing.TB, rule string, event ocsftest.Event) bool {
	t.Helper()
	var object map[string]any
	must(t, json.Unmarshal([]byte(event.Line), &object))
	fields := map[string]any{}
	flatten(fields, "", object)
	result, err := evaluator.ForRule(Rule(t, rule)).Matches(t.Context(), fields)
	must(t, err)
	return result.Match
}

// Detects fails the test unless a shipped rule matches an event that Palisade produced.
func Detects(t testing.TB, rule string, event ocsftest.Event) {
	t.Helper()
	if !Matches(t, rule, event) {
		t.Errorf("the Sigma rule %s doesn't match %s", rule, event)
	}
}

// flatten joins the keys of nested objects with dots, as SIEMs do.
func flatten(fields map[string]any, prefix string, object map[string]any) {
	for key, value := range object {
		if inner, ok := value.(map[string]any); ok {
			flatten(fields, prefix+key+".", inner)
		} else {
			fields[prefix+key] = value
		}
	}
}
