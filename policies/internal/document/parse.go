package document

import "github.com/palisade-sandbox/palisade/internal/strictyaml"

// MaxBytes is the size of the largest file.
const MaxBytes = strictyaml.MaxBytes

// Key is a key that a file uses, and the line of its first use.
type Key = strictyaml.Key

var format = strictyaml.Format{
	Noun:    "policy",
	IfEmpty: "start it with apiVersion: palisade/v1",
	IfLarge: "split it, and join the parts with extends",
	ToShare: ", and share rules with extends",
}

// Parse reads the policy in data. Its error has a line for each problem, in
// the form "FILE:LINE: what is wrong; what to do".
func Parse(file string, data []byte) (*Document, []Key, error) {
	doc, keys, err := strictyaml.Decode[Document](format, file, data)
	if err != nil {
		return nil, nil, err
	}
	return doc, keys, nil
}

// DeclaredName returns the name that data gives its policy, even if the
// policy has other problems. It is empty if data isn't a policy.
func DeclaredName(data []byte) string {
	doc, _, _ := strictyaml.Decode[Document](format, "", data)
	if doc.APIVersion == "" {
		return ""
	}
	return string(doc.Name)
}
