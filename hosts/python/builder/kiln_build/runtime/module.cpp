/* Modules, bound classes and their instances, and what runs once the library has loaded. */
#include "runtime.h"

#include <typeindex>

/* The linker is given a jump through `address` for each of NVIDIA's functions that the extension calls. */
struct Import {
    void *address;
    const char *name;
};
extern "C" Import kiln_imports[];

extern "C" void kiln_lacks_function(const char *name) {
    AT_ERROR("the extension calls ", name,
             ", which was found neither in NVIDIA's driver nor in PyTorch's CUDA libraries. "
             "`python -m kiln doctor` shows whether they are installed");
}

namespace kiln {

constexpr int BRIDGE_VERSION = 1;

static int start_soon(void *);

struct Queue {
    std::mutex lock;
    std::list<std::function<void()>> definitions, kernels;
    Queue() { python.Py_AddPendingCall(start_soon, nullptr); }
};
static Queue queue __attribute__((init_priority(102)));

bool at_start(bool is_definition, std::function<void()> work) {
    const std::lock_guard held(queue.lock);
    if (queue.definitions.empty() && queue.kernels.empty())
        python.Py_AddPendingCall(start_soon, nullptr);
    (is_definition ? queue.definitions : queue.kernels).push_back(std::move(work));
    return true;
}

static bool has_tried_to_start;

void start() {
    static bool is_bound;
    std::list<std::function<void()>> due;
    {
        const std::lock_guard held(queue.lock);
        due.splice(due.end(), queue.definitions);
        due.splice(due.end(), queue.kernels);
    }
    has_tried_to_start = true;
    if (!is_bound)
        ask(BRIDGE(require_version), BRIDGE_VERSION);
    for (Import *each = kiln_imports; !is_bound && each->name; each++)
        if (void *found = address_in<void>(ask(BRIDGE(library_function), each->name)))
            each->address = found;
    is_bound = true;
    for (const auto &work : due)
        work();
}

}

extern "C" int kiln_start() {
    return py::object(kiln::enter([] { return kiln::start(), py::none(); }), py::object::stolen()) ? 0 : -1;
}

/* torch.ops.load_library calls nothing, and Python must not run inside Windows's loader. So Python is asked
 * to call back as soon as the load returns. */
int kiln::start_soon(void *) {
    return has_tried_to_start && queue.definitions.empty() && queue.kernels.empty() ? 0 : kiln_start();
}

namespace pybind11 {

using kiln::python;

module_ module_::def_submodule(const char *name, const char *doc) {
    return kiln::ask(BRIDGE(submodule), *this, name, doc);
}

namespace detail {

PyObject *create_module(const char *name, void (*fill)(module_ &)) {
    enum { STABLE_ABI = 3 };
    struct Definition { /* PyModuleDef */
        kiln::ObjectHead head;
        void *base[3];
        const char *name, *doc;
        ptrdiff_t size;
        void *rest[5];
    };
    return kiln::enter([&] {
        module_ made =
            kiln::owned(python.PyModule_Create2(new Definition{{1}, {}, name, nullptr, -1}, STABLE_ABI));
        kiln::start();
        if (fill)
            fill(made);
        return made;
    });
}

struct BoundClass {
    handle python;
    std::vector<Base> bases;
};
static auto &classes = *new std::unordered_map<std::type_index, BoundClass>;

using InstanceKey = std::pair<const void *, std::type_index>;
static auto &instances = *new std::map<InstanceKey, handle>;

/* It lies in an attribute of its Python object, and ends with that. */
struct Instance {
    std::shared_ptr<void> pointer;
    const std::type_info &type;
    object parent;
    ~Instance() { instances.erase({pointer.get(), type}); }
};
constexpr char INSTANCE_ATTRIBUTE[] = "_kiln_instance";

handle python_type(const std::type_info &type) {
    const auto found = classes.find(type);
    return found == classes.end() ? handle() : found->second.python;
}

static handle required_type(const std::type_info &type) {
    const handle found = python_type(type);
    TORCH_CHECK_TYPE(found, "the C++ type ", kiln::demangled(type.name()), " has no py::class_");
    return found;
}

object new_class(handle scope, const char *name, const std::type_info &type, std::vector<Base> bases,
                 bool is_enum) {
    const list parents;
    for (const Base &each : bases)
        parents.append(required_type(*each.type));
    const object made = is_enum ? kiln::ask(BRIDGE(new_enum), scope, name)
                                : kiln::ask(BRIDGE(new_class), scope, name, parents);
    classes[type] = {made.inc_ref(), std::move(bases)};
    return made;
}

void attach_instance(handle self, std::shared_ptr<void> pointer, const std::type_info &type, handle parent) {
    self.attr(INSTANCE_ATTRIBUTE) = kiln::capsule_of(new Instance{pointer, type, parent});
    instances[{pointer.get(), type}] = self;
}

object known_instance(const void *address, const std::type_info &type) {
    const auto found = instances.find({address, type});
    return found == instances.end() ? handle() : found->second;
}

object new_instance(std::shared_ptr<void> pointer, const std::type_info &type, handle parent) {
    object self = known_instance(pointer.get(), type);
    if (!self)
        attach_instance(self = kiln::ask(BRIDGE(blank_instance), required_type(type)), std::move(pointer),
                        type, parent);
    return self;
}

static void *part_of(void *whole, const std::type_info &type, const std::type_info &wanted) {
    if (type == wanted)
        return whole;
    for (const Base &each : classes[type].bases)
        if (void *found = part_of(each.from_derived(whole), *each.type, wanted))
            return found;
    return nullptr;
}

bool load_instance(handle from, const std::type_info &type, std::shared_ptr<void> &pointer) {
    if (!is_instance(from, python_type(type)))
        return false;
    const object capsule = kiln::owned(python.PyObject_GetAttrString(from.ptr(), INSTANCE_ATTRIBUTE));
    TORCH_CHECK_TYPE(!capsule.is_none(), kiln::demangled(type.name()), ".__init__() has not been called");
    const Instance &instance = *static_cast<Instance *>(python.PyCapsule_GetPointer(capsule.ptr(), nullptr));
    pointer = {instance.pointer, part_of(instance.pointer.get(), instance.type, type)};
    return bool(pointer);
}

}
}
