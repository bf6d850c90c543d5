// Package tools tests the shipped profiles with the real tools that they are for.
package tools
