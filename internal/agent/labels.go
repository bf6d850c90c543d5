package agent

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on labels, which every event repeats.
const (
	maxLabels     = 64
	maxLabelBytes = 1024
)

// ParseLabels turns a list of KEY=VALUE into labels.
func ParseLabels(pairs []string) (map[string]string, error) {
	labels := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("label %.60q is not KEY=VALUE", pair)
		}
		if _, repeated := labels[key]; repeated {
			return nil, fmt.Errorf("label %.60q is given twice", key)
		}
		labels[key] = value
	}
	if err := checkLabels(labels); err != nil {
		return nil, err
	}
	return labels, nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return fmt.Errorf("%d labels were given, and the limit is %d", len(labels), maxLabels)
	}
	for key, value := range labels {
		switch pair := key + "=" + value; {
		case len(pair) > maxLabelBytes:
			return fmt.Errorf("label %.20q... is longer than %d bytes", pair, maxLabelBytes)
		case key == "" || strings.Contains(key, "="):
			return fmt.Errorf("label %q is not KEY=VALUE", pair)
		case !isPlainText(pair):
			return fmt.Errorf("label %q must be UTF-8 text without control characters", pair)
		}
	}
	return nil
}

func isPlainText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
