// Writes out, as JSON, the types that the clients of GitLab, Azure DevOps and Bitbucket publish, so that the tests can
// hold their fakes to them. It runs in a folder that holds typescript.js and the three files of types.
//
// The result has `roots`, which gives each named type's place in `shapes`. A shape is a list of choices, each one of
// "any", "string", "number", "boolean", {"is": TEXT}, {"items": PLACE} and {"fields": {NAME: PLACE}}.
const fs = require("node:fs");
const path = require("node:path");
/** @typedef {import("typescript").Type} Type */
/** @typedef {string | {is: string} | {items: number} | {fields: Record<string, number>}} Choice */
/** @type {typeof import("typescript")} */
const ts = require(path.resolve("typescript.js"));

// The compiler's own library is not at hand, and the types need little of it.
const library = `
interface Array<T> { [index: number]: T } interface ReadonlyArray<T> { readonly [index: number]: T }
interface Boolean {} interface Function {} interface IArguments {} interface Number {} interface Object {}
interface RegExp {} interface String {} type Date = string;
type Exclude<T, U> = T extends U ? never : T; type Pick<T, K extends keyof T> = { [P in K]: T[P] };
type Omit<T, K> = Pick<T, Exclude<keyof T, K>>; type Partial<T> = { [P in keyof T]?: T[P] }; type Readonly<T> = T;
// An open map would hide the named fields from Omit, and the tests allow no others.
type Record<K, V> = {};`;
fs.writeFileSync("library.d.ts", library);

// Bitbucket tells the kinds of account apart by a field, which these types fix at the name of their parent.
/** @param {string} kind */
const account = (kind) => `components["schemas"]["${kind}"]`;
const either = `: ${account("user")} | ${account("app_user")};`;
fs.writeFileSync("bitbucket.d.ts", fs.readFileSync("bitbucket.d.ts", "utf8").replaceAll(`: ${account("account")};`, either));

const azure = ["Git", "Core", "Locations", "common/VSS"].map((area) => `interfaces/${area}Interfaces.d.ts`);
const files = { gitlab: ["gitlab.d.ts"], bitbucket: ["bitbucket.d.ts"], azure };
const program = ts.createProgram(["library.d.ts", ...Object.values(files).flat()], { noLib: true, types: [] });
const checker = program.getTypeChecker();
/** @type {Record<string, Record<string, number>>} */
const roots = {};
/** @type {Choice[][]} */
const shapes = [];
/** @type {Map<Type, number>} */
const places = new Map();

/**
 * @param {Type} type
 * @returns {Choice[]}
 */
function choices(type) {
  /** @param {number} flags */
  const is = (flags) => type.flags & flags;
  // Azure DevOps sends the name of an enum's member, in camel case.
  if (is(ts.TypeFlags.EnumLiteral) && !type.isUnion()) {
    return [{ is: type.symbol.name.replace(/^./, (first) => first.toLowerCase()) }, "number"];
  }
  if (type.isUnion()) return type.types.flatMap(choices);
  if (type.isStringLiteral()) return [{ is: type.value }];
  if (is(ts.TypeFlags.Any | ts.TypeFlags.Unknown)) return ["any"];
  if (is(ts.TypeFlags.StringLike)) return ["string"];
  if (is(ts.TypeFlags.NumberLike)) return ["number"];
  if (is(ts.TypeFlags.BooleanLike)) return ["boolean"];
  if (checker.isArrayType(type)) {
    return [{ items: place(checker.getTypeArguments(/** @type {import("typescript").TypeReference} */ (type))[0]) }];
  }
  if (!is(ts.TypeFlags.Object | ts.TypeFlags.Intersection)) return [];
  const fields = checker.getPropertiesOfType(type).map((field) => [field.name, place(checker.getTypeOfSymbol(field))]);
  const rest = checker.getIndexTypeOfType(type, ts.IndexKind.String);
  return [{ fields: Object.fromEntries(rest ? [...fields, ["*", place(rest)]] : fields) }];
}

/** @param {Type} type */
function place(type) {
  const known = places.get(type) ?? places.size;
  places.set(type, known);
  return known;
}

for (const [forge, names] of Object.entries(files)) {
  roots[forge] = {};
  for (const node of names.flatMap((name) => [...(program.getSourceFile(name)?.statements ?? [])])) {
    if ((ts.isInterfaceDeclaration(node) || ts.isTypeAliasDeclaration(node)) && !node.typeParameters) {
      roots[forge][node.name.text] = place(checker.getTypeAtLocation(node));
    }
  }
}
// This also reaches the types that it adds on the way.
for (const type of places.keys()) shapes.push(choices(type));
process.stdout.write(JSON.stringify({ roots, shapes }));
